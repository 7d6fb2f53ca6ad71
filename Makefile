PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# Pong stops at a success threshold. Any other environment trains for --train_steps.
THRESHOLD = $$($(BIN)/python -m scripts.success_threshold $(ARGS))

.PHONY: train test lint bench docs

train: $(VENV)/.train
	@$(BIN)/python -m tfdqn.main $(THRESHOLD) $(ARGS)
	@echo "View the learning curves: $(BIN)/tensorboard --logdir checkpoints" >&2

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist=worksteal $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench .venv-sb3/.ready
	$(BIN)/python -m benchmarks.compare_sb3 --sb3_python=.venv-sb3/bin/python $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.compare_settings)

docs: $(VENV)/.train
	$(BIN)/python -m scripts.flag_reference > docs/flags.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.train: setup.cfg constraints.txt | $(BIN)/python
	@echo "Installing tfdqn and TensorFlow into $(VENV); this happens once." >&2
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.test: $(VENV)/.train
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[minari,onnx,sweep,test]'
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[box2d]'
	touch $@

.venv-sb3/.ready: benchmarks/sb3-requirements.txt
	$(PYTHON) -m venv .venv-sb3
	.venv-sb3/bin/pip install --quiet --requirement $<
	touch $@
