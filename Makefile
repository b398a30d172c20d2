# make train   sets everything up and trains the default agent; ARGS="--seed 1" passes flags on to Zoo
# make test    sets everything up and runs ruff, mypy and pytest
# PIP_ARGS goes to pip: PIP_ARGS="--extra-index-url URL", with PyTorch's CPU index, gets the small torch
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The 2018 client that one test plays against needs an old protobuf, and so an environment of its own.
PEER := $(VENV)/unityagents

.PHONY: train test clean

train: $(VENV)/.installed
	$(BIN)/python -m rl_zoo3.train --algo ddqn --env Banana-v0 $(ARGS)

test: $(VENV)/.installed-dev $(PEER)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	UNITYAGENTS_PYTHON=$(abspath $(PEER))/bin/python $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# Numba's cache notices an edit only in a function's own file, so run this after changing a constant or a callee.
clean:
	find sb3_banana \( -name '*.nbi' -o -name '*.nbc' \) -delete

# Not python, which a failed `venv` leaves behind.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt $(wildcard startup/*.*) | $(BIN)/pip
	$(BIN)/python -m pip install $(PIP_ARGS) -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt $(wildcard startup/*.*) | $(BIN)/pip
	$(BIN)/python -m pip install $(PIP_ARGS) -c constraints.txt -e ".[dev]"
	touch $@ $(VENV)/.installed

$(PEER)/.installed: tests/unity/peer-requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/python -m pip install --no-compile --no-deps -r $<
	touch $@
