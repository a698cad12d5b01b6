PYTHON ?= python3
BIN := .venv/bin
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
SHELL := bash -o pipefail

.PHONY: demo test lint manual pictures installs gpu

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

pictures: .venv/dev.installed
	mkdir -p output
	$(BIN)/pytest tests/test_docs.py --basetemp output/pages
	for picture in $$(ls docs/img); do find output/pages -name $$picture -exec cp {} docs/img \; ; done

installs: .venv/dev.installed
	$(BIN)/python tests/install/check.py --python $(PYTHON)

gpu:
	mkdir -p output
	$(GPU_PYTHON) -u -m benchmarks gpu 2>&1 | tee output/gpu.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
