"""Whether a host's GPUs can be used, and what its trainers are told about them and about the network."""

import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path

import psutil

from distgnn._console import say
from distgnn.errors import ConfigError

GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second under WSL
INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


def device_here(wanted: str, trainers: int, only_first: bool = False) -> str:
    """Resolve `train.device` for trainers on this host. With `only_first`, no GPU but the first will be used."""
    if wanted == "cpu":
        return "cpu"
    # Without a driver's device file there is no GPU, and this process is spared importing torch.
    if wanted == "auto" and not any(Path(file).exists() for file in GPU_DRIVER_FILES):
        return "cpu"
    problem = gpu_problem(trainers, only_first)
    return "cuda" if problem is None else do_without_gpus(wanted, problem)


def do_without_gpus(wanted: str, problem: str) -> str:
    if wanted == "cuda":
        raise ConfigError(f"train.device is cuda, but {problem}, or set train.device=cpu.")
    say(f"training on the CPU, because {problem} to use a GPU.")
    return "cpu"


def gpu_problem(trainers: int = 1, only_first: bool = False) -> str | None:
    """Why this host cannot give each trainer a GPU, and the remedy."""
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0  # the count alone ignores an old driver
    if gpus == 0 and torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch"
    if gpus == 0:
        return f"torch finds no GPU. Check CUDA_VISIBLE_DEVICES and that the driver runs CUDA {torch.version.cuda}"
    if gpus < trainers:
        return f"{trainers} trainers need a GPU each, and this host has {gpus}. Lower cluster.trainers"
    architectures = torch.cuda.get_arch_list()
    for index in range(1 if only_first else gpus):  # Ray may hand out any of them
        major, minor = torch.cuda.get_device_capability(index)
        if not any(_runs_on(architecture, major, minor) for architecture in architectures):
            return (
                f"torch {torch.__version__} has no kernels for GPU {index}, {torch.cuda.get_device_name(index)} "
                f"(sm_{major}{minor}), only for {' '.join(architectures)}. Install a build of torch that has, or "
                "choose other GPUs with CUDA_VISIBLE_DEVICES"
            )
    return None


def _runs_on(architecture: str, major: int, minor: int) -> bool:
    """Machine code (sm_86) runs on later GPUs of its major version, and PTX (compute_86) on all later ones.

    The suffix a ties either to one version, and f to one major version.
    """
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)
    if match is None:
        return False
    kind, suffix = match[1], match[4]
    built_for = (int(match[2]), int(match[3]))
    if suffix == "a":
        return built_for == (major, minor)
    if kind == "sm" or suffix == "f":
        return built_for[0] == major and built_for[1] <= minor
    return built_for <= (major, minor)


def share_gpus(own: str, on_host: list[str]) -> int:
    """Show this process the GPUs of all the host's trainers, and return the number that its own then has.

    Ray shows an actor only its own GPU, and NCCL then cannot tell which others it may reach directly. This must come
    before the process first uses CUDA.
    """
    visible = sorted(on_host)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
    return visible.index(own)


def choose_interface(address: str | None, users_choice: Mapping[str, str]) -> None:
    """Tell gloo and NCCL which interface to use: the user's, or else the one with this address.

    Without an address all trainers are on one host, and use loopback.
    """
    name = "lo" if address is None else _interface_with(address)
    for variable in INTERFACE_VARIABLES:
        if address is not None and users_choice.get(variable):
            os.environ[variable] = users_choice[variable]
        elif name is None:
            os.environ.pop(variable, None)
        elif variable == "NCCL_SOCKET_IFNAME":
            os.environ[variable] = f"={name}"  # NCCL takes a bare name for a prefix, so eth1 would match eth10
        else:
            os.environ[variable] = name


def _interface_with(address: str) -> str | None:
    for name, addresses in psutil.net_if_addrs().items():
        for each in addresses:
            if each.family in (socket.AF_INET, socket.AF_INET6) and each.address == address:
                return name
    return None
