PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test quick quick-generate quick-rest lint schemas

run: .venv/installed
	$(BIN)/kernelgrove run --out runs/starters --rounds 1 --ideas 2 --branches 1 --beam 1 --no-compile-baseline

test: .venv/installed
	$(BIN)/pytest

# The tests that start no Ray, build or browser, in two halves at once.
quick: .venv/installed
	@$(MAKE) --no-print-directory --jobs 2 --output-sync quick-generate quick-rest

quick-generate:
	$(BIN)/pytest --quiet --quick tests/generate

quick-rest:
	$(BIN)/pytest --quiet --quick --ignore tests/generate

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/typecheck

schemas: .venv/installed
	$(BIN)/python -m kernelgrove.schemas.json_schemas

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
