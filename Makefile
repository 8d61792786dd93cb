PYTHON ?= python3
BIN := .venv/bin
C_FILES = $(shell find runtime/include runtime/src runtime/examples tests -name '*.[ch]')
FUZZ_TARGETS ?= decoder events scans
FUZZ_SECONDS ?= 600
FUZZ_CC ?= clang-14
FUZZ_DIR ?= build/fuzz
refuse = { echo "edgekit needs $(1)" >&2; exit 1; }

.PHONY: demo test lint bench bench-all fuzz install

demo: install
	$(BIN)/edgekit demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -rfEs

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: BENCH_MARKS = not long
bench bench-all: install
	$(BIN)/pip install --constraint constraints.txt --editable '.[bench]'
	EDGEKIT_BENCH_PAGE=docs/performance.md $(BIN)/pytest -o testpaths=tests/benchmarks --benchmark-only -s \
	    --continue-on-collection-errors --benchmark-columns=max --benchmark-time-unit=s -m '$(BENCH_MARKS)' $(BENCH)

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
	@$(PYTHON) -c 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null \
	    || $(call refuse,Python 3.11 or later; name one as in: make $(MAKECMDGOALS) PYTHON=python3.12)
	@$(PYTHON) -c 'import os; os.confstr("CS_GNU_LIBC_VERSION")[0]; assert os.uname()[4] in ("x86_64", "aarch64")' 2>/dev/null \
	    || $(call refuse,Linux with glibc on x86-64 or 64-bit Arm)
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null \
	    || $(call refuse,the venv module of Python; on Debian or Ubuntu: sudo apt install python3-venv)
	@echo "Installing into .venv, which takes about 8 GB: PyTorch brings its CUDA libraries, unless .venv has its CPU build."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --prefer-binary --constraint constraints.txt --editable '.[dev]'
	touch $@
