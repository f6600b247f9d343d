ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
DEVICE ?= cuda
OUT ?= outputs/gpu-check

.PHONY: train test test-quick lint bench gpu-check

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

test-quick: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	for script in loader photos annotated footprint reports; do $(BIN)/python benchmarks/$$script.py || exit; done
	$(BIN)/python benchmarks/training.py epoch 50

# An interpreter that is named with PYTHON= is used as it is, so that no network is needed.
ifeq ($(origin PYTHON),file)
gpu-check: .venv/.installed-dev
gpu-check: CHECKING := $(BIN)/python
else
gpu-check: CHECKING := $(PYTHON)
endif
gpu-check:
	$(CHECKING) benchmarks/gpu_check.py --device $(DEVICE) --out "$(OUT)" $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) scripts/make_venv.py

.venv/.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --editable .
	$(BIN)/python -c "open('$@', 'w')"

.venv/.installed-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --editable ".[$*]"
	$(BIN)/python -c "open('$@', 'w'); open('.venv/.installed', 'w')"
