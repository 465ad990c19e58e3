PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint

demo: .venv/installed
	$(BIN)/orbitwin demo -o runs/demo

quick: .venv/installed-dev
	$(BIN)/pytest tests/unit

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) install.py
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) install.py dev
	touch $@ .venv/installed
