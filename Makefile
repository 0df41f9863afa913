PYTHON ?= python3
VENV ?= .venv
# 3.12 is the first with eager tasks, so the second environment tests those too.
SECOND_PYTHON ?= python3.12
INSTALL = $| -m pip install --quiet --disable-pip-version-check --editable
# More workers than CI has cores, since many tests wait. A file stays on one worker, so that its tests share their servers.
JOBS ?= 4
PYTEST = -m pytest -q --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder
# The parts that lean on asyncio or on a dependency. The formats only use orjson, which their released bytes check.
VERSION_TESTS = $(addprefix tests/,aio engine framing mcp model notebook operators otel resume rules sending testing web \
	formats/dialects/test_released_bytes.py chat/test_damaged_bodies.py sql/test_conversations.py sql/test_record.py \
	gateway/test_respond.py test_bad_input.py test_extend.py test_old_pickles.py test_package.py test_transports.py)

.PHONY: demo test test-lowest lint bench diagrams notebooks example gateway llama codex

demo: $(VENV)/has-core
	@$(VENV)/bin/essessey-rx demo

test: $(VENV)/has-test
	$(VENV)/bin/python $(PYTEST)

test-lowest: $(VENV)-lowest/has-test
	$(VENV)-lowest/bin/python $(PYTEST) $(VERSION_TESTS)

lint: $(VENV)/has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict essessey_rx

example: $(VENV)/has-test
	$(VENV)/bin/python docs/examples/chat_server.py

# From a scripted model, or from a real one: make gateway URL=... FORMAT=...
gateway: $(VENV)/has-test
	$(VENV)/bin/python docs/examples/gateway.py $(if $(URL),'$(URL)' '$(FORMAT)')

# A conversation against a running llama-server: make llama URL=...
llama: $(VENV)/has-test
	$(VENV)/bin/python -m tests.chat.llama $(URL)
	$(VENV)/bin/python -m tests.gateway.llama $(URL)

# Codex's CLI through the gateway, in a network namespace that has only loopback.
codex: $(VENV)/has-test
	npm install --prefix $(VENV)-codex --ignore-scripts --no-audit --no-fund --loglevel=error @openai/codex@0.177.3
	unshare --map-root-user --net sh -c \
		'ip link set lo up && $(VENV)/bin/python -m tests.gateway.codex $(VENV)-codex/node_modules/.bin/codex'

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
	$(INSTALL) '.[test-agents]'
	@touch $@

$(VENV)-bench/has-bench: pyproject.toml | $(VENV)-bench/bin/python
	$(INSTALL) '.[bench]'
	@touch $@
