# Each target sets up what it needs in .venv, with nothing but Python 3.14 or later.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-slow test-compose lint stubs

demo: .venv/installed
	$(BIN)/manyclass demo

# Two processes already fill two cores, and BLAS's idle threads spin.
test: .venv/installed-test
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

test-slow: .venv/installed-test
	$(BIN)/pytest -m slow

test-compose: .venv/installed-test
	$(BIN)/pytest -m compose

lint: .venv/installed-lint node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint
	$(BIN)/python scripts/stubs.py --check

stubs: .venv/installed-lint
	$(BIN)/python scripts/stubs.py

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

# PyTorch is large, so the tests that need it run only where it is installed already.
.venv/installed-test: .venv/installed
	$(PIP) --editable '.[sklearn,excel,onnx,dask]' --group test
	touch $@

.venv/installed-lint: .venv/installed-test
	$(PIP) --editable '.[torch,encoders]' --group lint
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --silent
