PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/topowatch demo $(ARGS)

test: $(VENV)/installed-$(EXTRAS)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing topowatch into $(VENV); the first time takes about a minute."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/installed-$(EXTRAS): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing topowatch and its checks into $(VENV); the first time takes about a minute."
	$(INSTALL) --editable '.[$(EXTRAS)]'
	@# pip leaves an editable package uncompiled, and the tests start it in many processes.
	$(BIN)/python -m compileall -q core daemon sim
	@touch $@ $(VENV)/installed
