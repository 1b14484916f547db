PYTHON ?= python3
BIN = .venv/bin

.PHONY: install demo test test-slow lint gpu-check

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/mixttt demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-check: install
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/pytest tests/adaptation/test_gpu.py
	$(BIN)/python benchmarks/speed.py --device cuda --images 256
