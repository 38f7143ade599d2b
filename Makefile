PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WHEEL_VENV := .venv-wheel
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# $(call check_python,INTERPRETER,REMEDY)
check_python = $(1) -c 'import sys; sys.exit(sys.version_info < (3, 15))' \
	|| { echo "streamfit needs Python 3.15 or later, but $(1) is older or missing. $(2)" >&2; exit 1; }

.PHONY: demo test test-spark test-wheel wheel lint bench accuracy lock

demo: $(VENV)/plot.installed
	$(BIN)/streamfit demo

test: $(VENV)/test.installed
	$(BIN)/python -m pytest -n auto --dist loadfile --ignore tests/spark

test-spark:
	@java -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' \
		|| { echo "Spark needs Java 17 or later on the PATH." >&2; exit 1; }
	$(MAKE) $(VENV)/test.installed $(VENV)/spark.installed
	$(BIN)/python -m pytest tests/spark

# Builds the sdist and, from it, the wheel in dist/. Installs the wheel in an environment of its own.
wheel: $(VENV)/test.installed
	rm -rf dist $(WHEEL_VENV)
	$(BIN)/python -m build --dependency-constraints-txt constraints.txt
	$(BIN)/python -m venv $(WHEEL_VENV)
	$(WHEEL_VENV)/bin/python -m pip install --quiet --disable-pip-version-check \
		--constraint constraints.txt "$$(echo dist/*.whl)[test]"

test-wheel: wheel
	.ci/check_wheel $(WHEEL_VENV)

lint: $(VENV)/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/peers.installed wheel
	$(BIN)/python -m benchmarks.speed

accuracy: $(VENV)/peers.installed
	for name in recorded regression leverage papers uncertainty endurance signals echo hum despiking identification calibration monitoring subspace; \
		do $(BIN)/python -m benchmarks.accuracy.$$name || exit 1; done

# Pins the latest release of every dependency and development tool.
lock: | $(BIN)/python
	$(PIP_INSTALL) --dry-run --ignore-installed --report $(VENV)/lock.json --editable ".[bench,spark]"
	$(BIN)/python .ci/write_constraints.py $(VENV)/lock.json constraints.txt

$(BIN)/python:
	@$(call check_python,$(PYTHON),Run: make PYTHON=python3.15)
	$(PYTHON) -m venv $(VENV)

# SysIdentPy pins an older NumPy than river's, but runs on ours.
$(VENV)/peers.installed: $(VENV)/bench.installed
	$(PIP_INSTALL) --no-deps sysidentpy
	touch $@

# One stamp for each extra in pyproject.toml.
$(VENV)/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	@$(call check_python,$(BIN)/python,Delete $(VENV) and run make again.)
	$(PIP_INSTALL) --constraint constraints.txt --editable ".[$*]"
	touch $@
