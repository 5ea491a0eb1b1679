PYTHON ?= python3
TESTFLAGS ?= -m 'not slow'
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SLIM := build/slim

.PHONY: demo test test-xla test-slim lint docs benchmark install

demo: $(INSTALLED)
	$(BIN)/python -m examples.demo

# Hundreds of tests start a Python, which may be set not to save its bytecode.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q pyxc tools
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(TESTFLAGS)

# Apart from `test`, since jaxlib is large. The import keeps a broken install from passing as a skip.
test-xla: $(INSTALLED)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[xla]'
	$(BIN)/python -c 'import jax'
	$(BIN)/python -m pytest tests/capture/fx/exporting/test_portable.py

# The install that docs/export.md gives to apps. Its tokenizers is newer than transformers allows.
test-slim: $(INSTALLED)
	$(PYTHON) -m venv --clear $(SLIM)
	$(SLIM)/bin/python -m pip install --constraint constraints.txt iree-base-runtime
	$(SLIM)/bin/python -m pip install --no-deps . 'tokenizers==1.0.*'
	$(BIN)/python -m pytest tests/capture/fx/exporting/test_apps.py --slim-python $(SLIM)/bin/python

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site. A broken link, or a page that is not in the nav, fails it.
docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

# OpenVINO's own dependencies would bring its telemetry package.
benchmark: $(INSTALLED)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[benchmark]'
	$(BIN)/python -m pip install --constraint constraints.txt --no-deps openvino
	$(BIN)/python -m tools.benchmarks.fixed_shapes

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14) and "pyxc needs Python 3.11 to 3.14; name one with make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
