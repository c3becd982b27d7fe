PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Peers get the BLAS kernels that suit this processor.
TIMED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

.PHONY: demo test lint fuzz bench clean

demo: $(VENV)/.base
	$(TIMED) examples/demo.py

test: $(VENV)/.extra-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.extra-test
	$(BIN)/python -m tests.native.fuzz

bench: $(VENV)/.extra-bench
	$(TIMED) -m benchmarks

clean:
	rm -rf $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
