# Each target sets up what it needs in .venv, with nothing but Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
QUIETLY := --quiet --disable-pip-version-check
PIP := $(BIN)/python -m pip install $(QUIETLY)
STUBS := .venv/stubs

.PHONY: demo test test-slow test-compose lint stubs

demo: .venv/installed
	$(BIN)/manyclass demo

test: .venv/installed-test
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

test-slow: .venv/installed-test
	$(BIN)/pytest -m slow

test-compose: .venv/installed-test
	$(BIN)/pytest -m compose

lint: .venv/installed-lint $(STUBS)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(STUBS)/bin/python scripts/stubs.py --check

stubs: $(STUBS)/installed
	$(STUBS)/bin/python scripts/stubs.py

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --editable .
	touch $@

# PyTorch is large, so its tests run only where it is installed already.
.venv/installed-test: .venv/installed
	$(PIP) --editable '.[sklearn,onnx,dask]' --group test
	touch $@

.venv/installed-torch: .venv/installed
	$(PIP) torch==2.13.0
	touch $@

.venv/installed-lint: .venv/installed-test .venv/installed-torch
	$(PIP) --group lint
	touch $@

# The generator needs an older protobuf than the tested packages may, so it lives apart from them.
$(STUBS)/installed: .venv/installed
	$(PYTHON) -m venv --clear --without-pip $(STUBS)
	$(BIN)/python -m pip --python $(STUBS) install $(QUIETLY) --group stubs
	touch $@
