PYTHON ?= python3
# Which torch to install, such as TORCH=torch==2.4.0.
TORCH ?= torch
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: test test-slow test-cuda lint docs figures demo bench bench-optics bench-radians bench-remote bench-bsccm bench-peers bench-cuda

$(VENV)/installed: setup.cfg setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)" -e .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install --quiet "$(TORCH)" -e ".[$*]"
	touch $@

# Threads that spin while they wait would take the other worker's core.
PYTEST_ON_TWO_CORES := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist worksteal

test: $(VENV)/installed-test
	$(PYTEST_ON_TWO_CORES) -m "not slow"

test-slow: $(VENV)/installed-test
	$(PYTEST_ON_TWO_CORES) -m slow

test-cuda: $(VENV)/installed-test
	$(BIN)/pytest -m cuda

lint: $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	cd "$$(ls -dt build/__editable__.multiled-* | head -n 1)" && \
		$(BIN)/mypy --config-file ../../pyproject.toml --strict -p multiled

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

figures: $(VENV)/installed-test
	$(BIN)/python docs/figures/draw.py

demo: $(VENV)/installed
	$(BIN)/multiled demo

bench: $(VENV)/installed
	$(BIN)/python benchmarks/targets.py

bench-optics: $(VENV)/installed
	$(BIN)/python benchmarks/optics.py

bench-radians: $(VENV)/installed
	$(BIN)/python benchmarks/radians.py

bench-remote: $(VENV)/installed-peers
	$(BIN)/python benchmarks/remote.py

bench-bsccm: $(VENV)/installed-test
	$(BIN)/python benchmarks/bsccm_speed.py

bench-peers: $(VENV)/installed-peers
	$(BIN)/python benchmarks/peers.py

bench-cuda: test-cuda
	$(BIN)/python benchmarks/gpu.py
