# Short forms of `python run.py COMMAND`, for systems that have make.
# ARGS="--seed 1" passes flags on to Zoo or pytest, and PIP_ARGS="--extra-index-url URL" passes flags on to pip.
PYTHON ?= python3
VENV ?= .venv

.PHONY: train test install wine

train test install:
	$(PYTHON) run.py --venv="$(VENV)" --pip-args="$(PIP_ARGS)" $@ $(ARGS)

wine:
	.ci/wine test $(ARGS)
	.ci/wine commands
