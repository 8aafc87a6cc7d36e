PYTHON ?= python3
BIN := .venv/bin
# Tiny Spark jobs mostly wait for their driver, so two processes share even two cores well.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-slow bench lint docs screenshot pins

install: .venv/installed

demo: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/phevec demo
	@echo; echo "To use these commands, first run: . .venv/bin/activate"

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

bench: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m benchmarks

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m phevec.jobs.cli.manual_pages docs

screenshot: install
	test -d phevec-demo || $(MAKE) demo
	$(BIN)/python docs/screenshot.py phevec-demo docs/explorer.png

# Adds what pyproject.toml newly needs. Delete constraints.txt first to move every pin to its latest version.
pins:
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11.1 \
		--no-header --no-annotate --output-file constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 1))' \
		|| { echo "phevec needs Python 3.11.1 or later. Name one: make PYTHON=python3.11"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.14.0
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --compile-bytecode --editable ".[dev]"
	touch $@
