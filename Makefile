PYTHON ?= python3
BIN = .venv/bin
# Processes that run the tests. Each uses one core and its own copy of the models.
WORKERS ?= 2

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/python -m plotllm.examples demo
	$(BIN)/plotllm describe demo/bicycle.glb
	$(BIN)/plotllm find demo/bicycle.glb "the wheels" "the part you sit on" "the handlebar" "the wings" --out demo/bicycle.png
	$(BIN)/plotllm ask demo/bicycle.glb "What is <part_3>?"

test: .venv/installed-all
	$(BIN)/python scripts/wordnet.py
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/import_circles.py

# The torch that the figures were measured with. TORCH=torch takes the newest.
TORCH ?= torch==2.13.0

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e .
	touch $@

.venv/installed-all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e ".[train,eval,formats,web,assistants,dev]"
	touch $@ .venv/installed
