PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# For a GPU, set ACCELERATOR=cuda; for a TPU, ACCELERATOR=tpu.
ACCELERATOR ?=
BENCH ?=

.PHONY: demo test test-slow lint docs bench

demo: $(VENV)/installed-examples
	$(BIN)/python examples/co2.py

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

test-slow: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -s -m slow

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/installed-bench
	$(BIN)/python -m bench $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*$(ACCELERATOR:%=,%)]"
	touch $@
