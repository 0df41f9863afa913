PYTHON ?= python3
VENV ?= .venv
# 3.12 is the first with eager tasks, so the second environment tests those too.
SECOND_PYTHON ?= python3.12
INSTALL = $| -m pip install --quiet --disable-pip-version-check --editable
# More workers than CI has cores, since many tests wait. A file stays on one worker, so that its tests share their servers.
JOBS ?= 4
PYTEST = -m pytest -q --numprocesses $(JOBS) --dist loadfile
# These check our output, types or packaging with other programs. Our dependencies' versions do not bear on them.
OTHER_PROGRAMS = tests/chat/test_real_clients.py tests/chat/test_round_trips.py tests/docs/test_example.py \
	tests/formats/dialects/test_clients.py tests/formats/dialects/test_random_streams.py tests/test_install.py tests/typing

.PHONY: demo test test-lowest lint bench diagrams notebooks example llama

demo: $(VENV)/has-core
	@$(VENV)/bin/essessey-rx demo

test: $(VENV)/has-test
	$(VENV)/bin/python $(PYTEST)

test-lowest: $(VENV)-lowest/has-test
	$(VENV)-lowest/bin/python $(PYTEST) $(addprefix --ignore ,$(OTHER_PROGRAMS))

lint: $(VENV)/has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict essessey_rx

example: $(VENV)/has-test
	$(VENV)/bin/python docs/examples/chat_server.py

# A conversation against a running llama-server: make llama URL=...
llama: $(VENV)/has-test
	$(VENV)/bin/python -m tests.chat.llama $(URL)

diagrams: $(VENV)/has-core
	$(VENV)/bin/python docs/diagrams/draw.py

notebooks: $(VENV)/has-test
	$(VENV)/bin/python -m tests.notebook_runner

# The peers bring many packages of their own, so they get an environment apart.
bench: $(VENV)-bench/has-bench
	$(VENV)-bench/bin/python -m tests.benchmarks $(PARTS)

$(VENV)/bin/python $(VENV)-bench/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)-lowest/bin/python:
	$(SECOND_PYTHON) -c 'from asyncio import eager_task_factory'
	$(SECOND_PYTHON) -m venv $(VENV)-lowest

$(VENV)-lowest/has-test: pyproject.toml | $(VENV)-lowest/bin/python
	$| -m tests.lowest > $(@D)/constraints.txt
	$(INSTALL) '.[test]' --constraint $(@D)/constraints.txt
	@touch $@

$(VENV)/has-core: pyproject.toml | $(VENV)/bin/python
	$(INSTALL) .
	@touch $@

$(VENV)/has-test: pyproject.toml | $(VENV)/bin/python
	$(INSTALL) '.[test]'
	@touch $@

$(VENV)-bench/has-bench: pyproject.toml | $(VENV)-bench/bin/python
	$(INSTALL) '.[bench]'
	@touch $@
