# Each target sets up what it needs in .venv.

PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PEERS ?= ../shared/peers/peers.R

.PHONY: demo test docs calibrate bench

demo: .venv/installed
	@$(BIN)/mptkit demo

test: .venv/installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

calibrate: .venv/installed-dev
	$(BIN)/python tests/calibration.py
	$(BIN)/python tests/error_rates.py

bench: .venv/installed
	@$(BIN)/python benchmarks/run.py "$(PEERS)"

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
