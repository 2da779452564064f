PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# For a GPU, set ACCELERATOR=cuda12 or cuda13; for a TPU, ACCELERATOR=tpu.
ACCELERATOR ?=
BENCH ?=
# The name of a stamp holds the accelerator, so that a change of it installs again.
INSTALLED := $(VENV)/installed$(ACCELERATOR:%=-%)
COUNTER := .venv-gpu-cost
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-end-to-end test-slow lint docs bench gpu-cost

demo: $(INSTALLED).examples
	$(BIN)/python examples/co2.py

test: $(INSTALLED).test
	$(PYTEST) -m "not slow and not end_to_end"
	$(PYTEST) --optimized

test-end-to-end: $(INSTALLED).test
	$(PYTEST) -m "end_to_end and not slow"

test-slow: $(INSTALLED).test
	$(BIN)/python -m pytest -q -s -m slow
	$(BIN)/python -m pytest -q -s -m slow --optimized

lint: $(INSTALLED).lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/check_structure.py jaxkern

docs: $(INSTALLED).docs
	$(BIN)/mkdocs build --strict

bench: $(INSTALLED).bench
	$(BIN)/python -m bench $(BENCH)

# It needs no GPU, but Linux, Python 3.12 or later, and 6 GB for an environment of its own.
gpu-cost: $(COUNTER)/installed
	$(COUNTER)/bin/python -m bench.gpu_cost $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED).%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*$(ACCELERATOR:%=,%)]"
	touch $@

$(COUNTER)/installed: pyproject.toml
	$(PYTHON) -m venv $(COUNTER)
	$(COUNTER)/bin/python -m pip install --quiet --editable ".[gpu-cost]"
	touch $@
