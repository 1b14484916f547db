PYTHON ?= python3
BIN = .venv/bin
DATASET ?= cifar10

.PHONY: install demo test test-slow lint gpu-check resnet50 resnet50-cpu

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
	$(BIN)/pytest tests/loop/test_gpu.py
	$(BIN)/python benchmarks/speed.py --device cuda --images 256

# For a GPU. FIT and BENCHMARK take further flags of those commands.
resnet50: install
	$(BIN)/mixttt corrupt $(DATASET) --root data --download
	for head in rotation contrastive; do \
		$(BIN)/mixttt fit -c $(DATASET)_$$head --model.backbone resnet50 --data.root data \
			--out runs/$(DATASET)_resnet50_$$head $(FIT) || exit; \
	done
	$(BIN)/mixttt benchmark -c $(DATASET)c_resnet50 --root data --out runs/$(DATASET)c_resnet50 $(BENCHMARK)

# The same pairs at the scale of a CPU, from ImageNet's weights. It resumes where it was stopped.
resnet50-cpu: install
	$(BIN)/mixttt corrupt cifar10 --root data --download
	for head in rotation contrastive; do \
		$(BIN)/mixttt fit -c cifar10_finetune_$$head --data.root data --out runs/cifar10_finetune_$$head || exit; \
	done
	$(BIN)/mixttt benchmark -c cifar10c_finetuned --root data --out runs/cifar10c_finetuned
	$(BIN)/mixttt benchmark -c cifar10c_finetuned --root data --out runs/cifar10c_finetuned --only '[ttt,mixttt]' \
		--shifts '[impulse_noise,defocus_blur,frost,contrast,jpeg_compression]'
