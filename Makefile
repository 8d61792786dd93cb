PYTHON ?= python3
BIN := .venv/bin
C_FILES = $(shell find runtime/include runtime/src runtime/examples tests -name '*.[ch]')

.PHONY: demo test lint bench install

demo: install
	$(BIN)/edgekit demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy

bench: install
	$(BIN)/pip install --constraint constraints.txt --editable '.[bench]'
	$(BIN)/pytest tests/benchmarks --benchmark-only -s

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "edgekit needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
