PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the shipped bundle was trained and exported with.
TORCH ?= torch==2.13.0

.PHONY: demo test test-all lint bundle install install-dev

demo: install
	$(BIN)/dicomnode demo $(if $(STUDY),--study "$$STUDY")

test: install-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: install-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[train,test]"
	touch $@

bundle: install-dev
	$(BIN)/dicomnode train "$$DATA" --out runs/shipped --fresh
	$(BIN)/dicomnode export runs/shipped --out models/bundle
