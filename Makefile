PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test quick test-generate test-rest lint schemas

run: .venv/installed
	$(BIN)/kernelgrove run --out runs/starters --rounds 1 --ideas 2 --branches 1 --beam 1 --no-compile-baseline

# In two halves at once. `make quick` skips the tests that start Ray, a build or a browser.
test quick: .venv/installed
	@$(MAKE) --no-print-directory --keep-going --jobs 2 --output-sync test-generate test-rest ONLY=$(if $(filter quick,$@),--quick)

test-generate:
	$(BIN)/pytest --quiet $(ONLY) tests/generate

test-rest:
	$(BIN)/pytest --quiet $(ONLY) --ignore tests/generate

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
