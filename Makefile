PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint

demo: .venv/installed
	$(BIN)/orbitwin demo -o runs/demo

quick: .venv/installed
	$(BIN)/pytest tests/unit

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
