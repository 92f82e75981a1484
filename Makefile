PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-all demo test test-slow chaos test-packaging test-simulators lint docs bench bench-quick bench-gpu

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

install-all: .venv/.installed-all

.venv/.installed-all: .venv/.installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[craftax,gpu,highway,mcp,minigrid,ray,review,tensorboard,tune]"
	$(BIN)/python -m pip install --quiet --no-deps -c constraints.txt metaworld
	touch $@

demo: install
	@echo "This is a replay: a language model wrote these rewards in an earlier search. The training runs now."
	$(BIN)/rewardsmith run examples/loop/tasks/swimmer.toml --model replay/examples/loop/replies/swimmer/eureka/r1 \
		--method eureka --rounds 2 --candidates 3 --steps 30000 --algo ppo --seed 1 --out runs/demo
	$(BIN)/rewardsmith report runs/demo --out runs/demo.html

test: install-all
	$(BIN)/python -m pytest -q -n 2

test-slow: install-all
	$(BIN)/python -m pytest -q -m opt_in tests/cli tests/exporter tests/rl

chaos: install
	$(BIN)/python -m pytest -q -s -m opt_in tests/chaos

test-packaging: install
	$(BIN)/python -m pytest -q -m opt_in tests/packaging

test-simulators: install-all
	$(BIN)/python -m pytest -q -m opt_in tests/envs

lint: install-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate.py

BENCHMARKS := training population breakdown searching busy builtin critic export chance scaling sweeping coverage tabling

bench: install-all
	set -e; for name in $(BENCHMARKS) ppo_settings picks collapse first_rounds metaworld_speed alone shared_replay off_policy_size guided learned warp_physics bundled cluster; do $(BIN)/python benchmarks/$$name.py; done
	$(BIN)/python benchmarks/screen.py runs/benchmarks/*

bench-quick: install
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py --quick; done

# It installs nothing, and runs what the packages at hand allow. DEVICE=cpu runs the same at a small size.
DEVICE ?= cuda

bench-gpu:
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(if $(wildcard .venv/.installed),$(BIN)/python,$(PYTHON)) benchmarks/gpu.py $(DEVICE)
