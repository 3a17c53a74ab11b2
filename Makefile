PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the shipped bundle was trained and exported with.
TORCH ?= torch==2.13.0
# These declare torchvision and timm, which they never import here, so they are installed without their dependencies.
NNUNET := nnunetv2==2.8.1 nnunet==1.7.1 acvl-utils==0.2.6 batchgenerators==0.25.6 batchgeneratorsv2==0.3.6 \
	dynamic-network-architectures==0.4.4

.PHONY: demo test test-all lint bundle install install-dev install-all

demo: install
	$(BIN)/dicomnode demo $(if $(STUDY),--study "$$STUDY")

test: install-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: install-all
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev
install-all: $(VENV)/.installed-all

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[train,test]"
	touch $@

$(VENV)/.installed-all: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[test-nnunet]"
	$(BIN)/pip install --quiet --no-deps $(NNUNET)
	touch $@

bundle: install-dev
	$(BIN)/dicomnode train "$$DATA" --out runs/shipped --fresh
	$(BIN)/dicomnode export runs/shipped --out models/bundle
