PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-all demo test lint bench bench-quick

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

install-all: .venv/.installed-all

.venv/.installed-all: .venv/.installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[craftax,gpu,highway,minigrid,ray,review,tensorboard,tune]"
	$(BIN)/python -m pip install --quiet --no-deps -c constraints.txt metaworld
	touch $@

demo: install
	$(BIN)/rewardsmith run cheetah-run --model builtin

test: install-all
	$(BIN)/python -m pytest -q -n 2

lint: install-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

BENCHMARKS := training breakdown searching busy builtin critic scaling sweeping coverage tabling

bench: install-all
	set -e; for name in $(BENCHMARKS) metaworld_speed bundled cluster; do $(BIN)/python benchmarks/$$name.py; done
	$(BIN)/python benchmarks/screen.py runs/benchmarks/*

bench-quick: install
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py --quick; done
