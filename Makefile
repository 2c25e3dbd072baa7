PYTHON ?= python3
# Empty for the newest versions, or --resolution=lowest-direct for the oldest that are declared.
VERSIONS ?= --constraint constraints.txt
BIN := .venv/bin
BUILD := pyproject.toml setup.py constraints.txt $(wildcard native/*)
LOWEST := .venv/lowest
SANITISED := .venv/sanitised
GYMNAX := gymnax==1.1.0 seaborn==0.13.2
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
PYTEST := $(BIN)/python -m pytest --quiet --numprocesses logical --maxprocesses 4

# Only what is imported gets compiled, and then only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-lowest test-sanitised wheels lint conformance bench bench-learning bench-bandits bench-faults bench-ant \
	bench-from-rule bench-games bench-limits bench-logs bench-minutes bench-sets bench-untuned \
	bench-verdicts docs

demo: .venv/core-installed
	$(BIN)/python examples/demo.py

test: .venv/dev-installed
	$(PYTEST) -m "not slow"

test-slow: .venv/dev-installed
	$(PYTEST) -m slow

# The oldest versions that pyproject.toml admits, in an environment of their own. TESTS= runs only those.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution=lowest-direct --editable '.[dev]'
	$(BIN)/uv pip install --quiet --python $(LOWEST) --no-deps $(GYMNAX)
	$(LOWEST)/bin/python -m pytest --quiet $(if $(TESTS),$(TESTS),--numprocesses logical --maxprocesses 4 -m "not slow")

# The kernels' tests, on a build of their own with AddressSanitizer. It needs GCC on Linux.
test-sanitised: .venv/dev-installed
	CXXFLAGS="-fsanitize=address -g" LDFLAGS=-fsanitize=address \
		$(INSTALL) --no-deps --no-cache --reinstall --target $(SANITISED) .
	rm -rf build
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(SANITISED) $(BIN)/python -m pytest --quiet tests/kernels

# Wheels for this platform, in dist/. On Linux this needs Docker.
wheels: | $(BIN)/uv
	$(BIN)/uv tool run cibuildwheel --output-dir dist

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build

conformance: .venv/dev-installed
	$(BIN)/python -m benchmarks.conformance

# CASES="cartpole compiled" runs only those.
bench: .venv/dev-installed
	$(BIN)/python -m benchmarks.speed $(CASES)
	$(if $(CASES),,$(BIN)/python -m benchmarks.acting && $(BIN)/python -m benchmarks.launch && $(BIN)/python -m benchmarks.simulation && $(BIN)/python -m benchmarks.floor)
	$(BIN)/python -m benchmarks.report

bench-learning: .venv/dev-installed
	$(BIN)/python -m benchmarks.learning $(CASES)
	$(if $(CASES),,$(BIN)/python -m benchmarks.tuning)
	$(BIN)/python -m benchmarks.report

bench-bandits: .venv/dev-installed
	for case in coverage regret choose scale; do $(BIN)/python -m benchmarks.bandits $$case || exit; done

bench-faults: .venv/dev-installed
	for part in endings kills mutations saving; do $(BIN)/python -m benchmarks.faults $$part || exit; done

bench-games bench-limits bench-minutes bench-sets: bench-%: .venv/dev-installed
	$(BIN)/python -m benchmarks.$* $(CASES)

bench-verdicts: .venv/dev-installed
	$(BIN)/python -m benchmarks.verdicts --seeds 0

bench-logs: .venv/dev-installed
	$(BIN)/python -m pip download --no-deps --no-binary :all: -d runs/logs sysidentpy==0.3.4
	for part in alone beside scale verdicts identification slow; do \
		$(BIN)/python -m benchmarks.logs $$part || exit; done
	$(BIN)/python -m benchmarks.report

# CASES="cold-store" runs only that. Delete a saved result to have it run again.
bench-from-rule: .venv/dev-installed
	$(BIN)/python -m benchmarks.from_rule $(CASES)

# CASES="push --seed 1" chooses the task and the seed.
bench-ant: .venv/dev-installed
	$(BIN)/python -m benchmarks.ant $(CASES)

# CASES="inventory heating" runs only those. Delete a saved result to have it run again.
bench-untuned: .venv/untuned-installed
	$(BIN)/python -m benchmarks.untuned $(or $(CASES),reporting) --seeds 0 1 2 --agent sb3-ppo
	$(BIN)/python -m benchmarks.untuned $(or $(CASES),reporting) --seeds 0 1 2 --jobs 2

# The references from the source, the tables and pictures from saved results, and then site/.
docs: .venv/dev-installed
	$(BIN)/python -m tools.reference
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.pictures
	$(BIN)/mkdocs build

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/core-installed: $(BUILD) | $(BIN)/uv
	$(INSTALL) $(VERSIONS) --reinstall-package tolman --editable .
	touch $@

# Gymnax caps Gymnasium below the pinned version, in parts that the adapter's test does not use.
.venv/dev-installed: $(BUILD) | $(BIN)/uv
	$(INSTALL) $(VERSIONS) --reinstall-package tolman --editable '.[dev]'
	$(INSTALL) --no-deps $(GYMNAX)
	touch $@

.venv/untuned-installed: benchmarks/untuned/requirements.txt .venv/dev-installed
	$(INSTALL) $(VERSIONS) --requirement benchmarks/untuned/requirements.txt
	touch $@
