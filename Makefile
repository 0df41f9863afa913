PYTHON ?= python3
VENV ?= .venv
INSTALL = -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test lint bench diagrams notebooks example

demo: $(VENV)/has-core
	@$(VENV)/bin/essessey-rx demo

test: $(VENV)/has-test
	$(VENV)/bin/python -m pytest -q

lint: $(VENV)/has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict essessey_rx

example: $(VENV)/has-test
	$(VENV)/bin/python docs/examples/chat_server.py

diagrams: $(VENV)/has-core
	$(VENV)/bin/python docs/diagrams/draw.py

notebooks: $(VENV)/has-test
	$(VENV)/bin/python -m tests.notebook_runner

# The peers bring many packages of their own, so they get an environment apart.
bench: $(VENV)-bench/has-bench
	$(VENV)-bench/bin/python -m tests.benchmarks $(PARTS)

$(VENV)/bin/python $(VENV)-bench/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)/has-core: pyproject.toml | $(VENV)/bin/python
	$| $(INSTALL) .
	@touch $@

$(VENV)/has-test: pyproject.toml | $(VENV)/bin/python
	$| $(INSTALL) '.[test]'
	@touch $@

$(VENV)-bench/has-bench: pyproject.toml | $(VENV)-bench/bin/python
	$| $(INSTALL) '.[bench]'
	@touch $@
