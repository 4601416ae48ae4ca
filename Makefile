PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
suite ?= imagenet

.PHONY: bench ui test lint speed gpu gpu-wheels

bench: $(VENV)/.installed
	@$(BIN)/xaibench run "$(suite)" $(if $(data),--data "$(data)") $(args)

ui: $(VENV)/.installed
	@$(BIN)/xaibench ui $(args)

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 4 $(args)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# `only` names parts of the table of ratios; without it, the other measurements follow.
speed: $(VENV)/.installed-dev
	@$(BIN)/python -m benchmarks.speed $(only) $(if $(data),--data "$(data)") $(args)
ifndef only
	@$(BIN)/python -m benchmarks.costs
	@$(BIN)/python -m benchmarks.harness $(if $(data),--data "$(data)")
	@$(BIN)/python -m benchmarks.scale
endif

# For a GPU machine without network that has torch, timm, PyG and the scientific stack: `make gpu-wheels`
# here, copy the checkout with .wheels/, and `make gpu` there.
gpu_python ?= 3.12
GPU_PYTHON := PYTHONPATH=.wheels/site $(PYTHON)
gpu-wheels: $(VENV)/.installed-dev
	rm -rf .wheels
	$(BIN)/pip download --no-deps --only-binary=:all: --python-version $(gpu_python) -d .wheels \
	  --platform manylinux_2_28_x86_64 --platform manylinux_2_17_x86_64 \
	  $$($(BIN)/pip freeze | grep -iE '^(annotated.types|captum|narwhals|platformdirs|pydantic(.core)?|pytest.xdist|rdkit|ruamel.yaml|scikit.learn|shap|slicer|typing.(extensions|inspection)|zennit)==')
	$(BIN)/pip wheel --no-deps -w .wheels lime

gpu:
	$(PYTHON) -m pip install -q --no-index --no-deps --upgrade --target .wheels/site .wheels/*.whl
	OMP_NUM_THREADS=1 $(GPU_PYTHON) -m pytest -q -p no:benchmark -n logical --maxprocesses 12 tests/test_gpu.py
	$(GPU_PYTHON) -m benchmarks.speed ig lrp text graphs --random-weights \
	  --matching 'resnet|vgg16|DistilBERT|gcn' $(args)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[graph,ray]"
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev,graph,ray]"
	@touch $@ $(VENV)/.installed
