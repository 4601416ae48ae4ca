PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
suite ?= imagenet

.PHONY: bench ui test lint speed

bench: $(VENV)/.installed
	@$(BIN)/xaibench run "$(suite)" $(if $(data),--data "$(data)") $(args)

ui: $(VENV)/.installed
	@$(BIN)/xaibench ui $(args)

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(args)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

speed: $(VENV)/.installed-dev
	@$(BIN)/python -m benchmarks.speed $(if $(data),--data "$(data)") $(args)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev]"
	@touch $@ $(VENV)/.installed
