# Each target sets up what it needs in .venv, and test-lowest in a second environment.

PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
LOWEST ?= .venv-lowest
PARALLEL ?= --quiet --numprocesses auto --dist worksteal
PEERS ?= ../shared/peers/peers.R

.PHONY: demo lint check test coverage test-lowest test-windows test-arm docs calibrate bench

demo: .venv/installed
	@$(BIN)/mptkit demo

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Before a commit: the linters and the quick tests.
check: lint
	$(BIN)/pytest $(PARALLEL) -m "not slow"

test: lint docs
	$(BIN)/pytest $(PARALLEL)

coverage: .venv/installed-dev
	$(BIN)/pytest $(PARALLEL) --cov --cov-report term --cov-report html

# The tests, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv/installed-dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --upgrade --editable ".[test]"
	$(LOWEST)/$(SCRIPTS)/python -m pytest $(PARALLEL)

# The quick tests under Wine, and the demo and one hierarchical fit under qemu. The script lists what they need.
test-windows: .venv/installed-dev
	tests/platforms.sh windows

test-arm: .venv/installed-dev
	tests/platforms.sh arm

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

calibrate: .venv/installed-dev
	$(BIN)/python tests/calibration.py
	$(BIN)/python tests/error_rates.py
	$(BIN)/python tests/participant_error_rates.py
	$(BIN)/python tests/marginal_likelihoods.py
	$(BIN)/python tests/subgroup_error_rates.py
	$(BIN)/python tests/mixed_error_rates.py
	$(BIN)/python tests/effect_error_rates.py
	$(BIN)/python tests/measure_error_rates.py
	$(BIN)/python tests/regression_coverage.py

bench: .venv/installed
	@$(BIN)/python benchmarks/run.py "$(PEERS)" $(OPTIONS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
