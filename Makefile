PYTHON ?= python3
BIN := .venv/bin
NATIVE := CMakeLists.txt $(shell find ops -type f)

.PHONY: install demo test test-cluster test-sanitize test-cuda lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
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

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
