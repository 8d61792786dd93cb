PYTHON ?= python3
BIN := .venv/bin
C_FILES = $(shell find runtime/include runtime/src runtime/examples tests -name '*.[ch]')
FUZZ_TARGETS ?= decoder events scans
FUZZ_SECONDS ?= 600
FUZZ_CC ?= clang-14
FUZZ_DIR ?= build/fuzz

.PHONY: demo test lint bench fuzz install

demo: install
	$(BIN)/edgekit demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: install
	$(BIN)/pip install --constraint constraints.txt --editable '.[bench]'
	$(BIN)/pytest tests/benchmarks --benchmark-only -s

# Each target runs for FUZZ_SECONDS of CPU time, and goes on from its corpus. A failing input is left in FUZZ_DIR.
fuzz:
	cmake -S tests/fuzz -B $(FUZZ_DIR) -DCMAKE_C_COMPILER=$(FUZZ_CC)
	cmake --build $(FUZZ_DIR) --target $(FUZZ_TARGETS)
	cd $(FUZZ_DIR) && ulimit -S -t $(FUZZ_SECONDS) && for target in $(FUZZ_TARGETS); do \
	    mkdir -p $$target-corpus && setarch -R ./$$target $$target-corpus \
	        -max_len=2048 -len_control=0 -timeout=120 -print_final_stats=1 || exit; \
	done

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "edgekit needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
