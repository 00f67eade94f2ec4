PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/python -m plotllm.examples demo
	$(BIN)/plotllm describe demo/chair.glb
	$(BIN)/plotllm find demo/chair.glb "the backrest" "the part you sit on" "legs" "wings" --out demo/chair.png
	$(BIN)/plotllm ask demo/chair.glb "What is <part_3> for?"

test: .venv/installed-all
	$(BIN)/python scripts/wordnet.py
	$(BIN)/pytest

lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The torch that the figures were measured with. TORCH=torch takes the newest.
TORCH ?= torch==2.13.0

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e .
	touch $@

.venv/installed-all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e ".[train,eval,formats,web,dev]"
	touch $@ .venv/installed
