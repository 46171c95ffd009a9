PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXAMPLES := proofs/examples
# Many tests start a process, which must not compile the package again.
PYTEST := OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto

.PHONY: demo test test-slow test-long test-all lint docs

demo: $(VENV)/installed
	$(BIN)/prove audit $(EXAMPLES)/synth.cert.json $(EXAMPLES)/synth.whg
	@echo
	$(BIN)/prove audit $(EXAMPLES)/synth.wrong.cert.json $(EXAMPLES)/synth.whg; test $$? -eq 1

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m "slow and not long"

test-long: $(VENV)/installed-dev
	$(PYTEST) -m "slow and long"

test-all: test test-slow test-long

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/installed
