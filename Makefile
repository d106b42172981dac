PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALL := scripts/uv pip install --quiet --constraints constraints.txt
VENV := .venv/pyvenv.cfg
INSTALL_STAMP := .venv/.installed
DEV_STAMP := .venv/.developing
MOVEMENT_VENV := .venv/movement
PEER_VENV := .venv-peer

.PHONY: run test test-fast install lint hooks benchmark movement peer

run: $(INSTALL_STAMP)
	$(BIN)/snakemake --cores all
	@echo "The report is $(CURDIR)/results/report/index.html"

test: $(DEV_STAMP)
	$(BIN)/pytest -n 2 --dist loadfile

# Skips the tests marked `slow`: real extraction, training, subprocesses, workflows and the browser.
test-fast: $(DEV_STAMP)
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

install: $(INSTALL_STAMP)

lint: $(DEV_STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

hooks: $(DEV_STAMP)
	$(BIN)/pre-commit install

benchmark: $(INSTALL_STAMP)
	$(BIN)/python -m benchmarks $(VIDEOS)

# For the tests that read exports with movement, which skip without it. Its environment is separate,
# so that its many dependencies cannot hide one that dyadcast fails to declare.
movement: $(MOVEMENT_VENV)/.installed

$(MOVEMENT_VENV)/.installed: $(VENV) constraints.txt
	scripts/create-venv $(MOVEMENT_VENV) $(PYTHON_VERSION)
	$(INSTALL) --python $(MOVEMENT_VENV) movement
	touch $@

# For benchmarks/holistic.py. This release has wheels only for older Python and numpy versions.
peer: $(PEER_VENV)/.installed

$(PEER_VENV)/.installed:
	scripts/create-venv $(PEER_VENV) ">=3.9,<3.13"
	scripts/uv pip install --quiet --python $(PEER_VENV) mediapipe==0.10.21
	touch $@

# Replace a .venv that has another Python version or was created at another path.
IS_VENV_VALID := $(shell $(BIN)/python --version 2>/dev/null | grep -qF " $(PYTHON_VERSION)." \
	&& . $(BIN)/activate && test "$$VIRTUAL_ENV" -ef .venv && echo true)
ifneq ($(IS_VENV_VALID),true)
.PHONY: $(VENV)
endif

$(VENV):
	scripts/create-venv .venv $(PYTHON_VERSION)

$(INSTALL_STAMP): $(VENV) pyproject.toml constraints.txt
	$(INSTALL) --python .venv --editable ".[slurm]"
	touch $@

$(DEV_STAMP): $(INSTALL_STAMP)
	$(INSTALL) --python .venv --editable ".[dev,slurm,tensorboard,transcripts]"
	touch $@
