PYTHON ?= python3
BIN := .venv/bin
SHELL := bash -o pipefail

.PHONY: demo test lint manual installs gpu

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manual: .venv/dev.installed
	$(BIN)/mkdocs build --strict

installs: .venv/dev.installed
	$(BIN)/python tests/install/check.py --python $(PYTHON)

gpu: .venv/dev.installed
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA device')"
	mkdir -p output
	$(BIN)/pytest -m gpu | tee output/gpu.txt
	$(BIN)/python -u -m benchmarks.speed --device cuda | tee -a output/gpu.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
