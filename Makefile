# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Compiling every installed module takes longer than the install, so Python keeps those it imports.
INSTALL ?= $(BIN)/python -m pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs

demo: $(VENV)/.core
	$(BIN)/manyfit auto src/manyfit/datasets/gapminder.csv --task country --target lifeExp \
		--factor continent --time year --report demo-report.html

test: $(VENV)/.all
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.all
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "manyfit needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.all: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[network,dask,text,test,lint,docs]'
	@touch $@ $(VENV)/.core
