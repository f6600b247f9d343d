PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint bench

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	for script in loader photos training footprint; do $(BIN)/python benchmarks/$$script.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[$*]'
	touch $@ .venv/.installed
