# UNTRIED: no Docker engine was at hand to build this.
#
#   docker build --file deploy/Dockerfile --tag REGISTRY/distgnn:0.1.0 .
#
# PyPI's torch brings its CUDA libraries, and distgnn compiles its kernels with those, so the host needs only a driver.
# For a smaller image without CUDA, add: --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu

FROM python:3.11-bookworm AS build
COPY . /src
RUN pip wheel --no-deps --wheel-dir /wheels /src

FROM python:3.11-slim-bookworm
# The cluster launcher needs rsync and ssh, and KubeRay's probes wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*
ARG TORCH_INDEX=https://pypi.org/simple
COPY constraints.txt /tmp/
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt --index-url "$TORCH_INDEX" torch
COPY --from=build /wheels /tmp/wheels
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt "$(echo /tmp/wheels/distgnn-*.whl)[s3]" \
    && python -c "import distgnn.sampling" \
    && useradd --create-home --uid 1000 ray \
    && install --directory --owner ray /home/ray/.ray
# Ray's launcher mounts the token under the HOME that the image declares, or else under /root.
ENV HOME=/home/ray
ENV RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/ray
