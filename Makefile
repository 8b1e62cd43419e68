PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

SOURCE := pyproject.toml scripts/compile_core.py $(shell find src -type f -not -name '*.pyc')
PIP := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-pure lint fit

demo: build/compiled/inferplan
	PYTHONPATH="$(CURDIR)/build/compiled" $(BIN)/inferplan plan llama-3.3-70b --rate 20 --input 2000 --output 300 --tier realtime

test: .venv/dev build/compiled/inferplan
	PYTHONPATH="$(CURDIR)/build/compiled" $(BIN)/python -m pytest -n auto --dist loadfile

test-pure: .venv/dev
	$(BIN)/python -m pytest -n auto --dist loadfile tests/simulator tests/trials tests/physics tests/answers/test_simulate.py tests/answers/test_plan.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fit: .venv/dev
	$(BIN)/python scripts/fit.py

# The package as `pip install .` makes it. The editable install in .venv stays pure Python, so that edits take effect.
build/compiled/inferplan: $(SOURCE) | .venv/base
	rm -rf build/compiled
	$(BIN)/python $(PIP) --no-deps --target build/compiled .
	touch $@

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --editable .
	touch $@

.venv/dev: .venv/base
	$(BIN)/python $(PIP) --editable '.[dev]'
	touch $@
