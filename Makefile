PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs

demo: .venv/installed
	$(BIN)/coevo demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal
	cd examples/second_opinion && ../../$(BIN)/pytest

test-slow: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal -m slow

lint: .venv/installed docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --strict

.venv/installed: pyproject.toml constraints.txt examples/second_opinion/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps --editable examples/second_opinion
	touch $@
