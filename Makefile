PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
NATIVE := CMakeLists.txt $(shell find ops -type f)

# The tests start many processes, and each would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-cluster test-sanitize test-cuda test-wheel lint

install: .venv/.installed

# The build tools stay in .venv. An isolated build has them in a new folder each time, and so compiles everything again.
.venv/.installed: pyproject.toml constraints.txt $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) "setuptools>=70.1" scikit-build-core nanobind cmake ninja
	$(PIP) --no-build-isolation --editable ".[dev]"
	$(PIP) --no-deps --only-binary dgl dgl==1.1.3 || echo "DGL has no wheel for this system, so its bridge's tests will skip."
	touch $@

demo: install
	$(BIN)/distgnn train config=demo

test: install
	$(BIN)/python -m pytest -m "not cluster and not cuda"

test-cluster: install
	$(BIN)/python -m pytest -m cluster

test-sanitize: install
	$(BIN)/python -m tests.sanitize

test-cuda: install
	$(BIN)/python -m pytest -m cuda

test-wheel: install
	$(BIN)/python -m tests.wheel $(if $(TORCH),--torch $(TORCH))

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
