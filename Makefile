# Every target sets up what it needs, given Python 3.11 or later. Choose one with PYTHON=...
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
# Test processes at once, and more arguments for pytest, such as ARGS="-k handoff".
JOBS ?= 2
ARGS ?=

.DEFAULT_GOAL := help
.PHONY: help demo install test test-future test-slow test-browser test-clients test-frameworks test-model
.PHONY: test-lowest failovers chaos bench simulate lint format lock redis

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: $(VENV)/.runtime ## Serve the example agents on SQLite (REJOINDER_PORT sets the port)
	@exec $(BIN)/rejoinder demo

install: $(VENV)/.dev ## Make the development environment

test: install redis ## Run the tests, on SQLite and a real Redis
	$(PYTEST) -n $(JOBS) -m "not slow" $(ARGS)

test-future: install redis ## Run the same tests with the clock two years ahead (needs faketime)
	$(BIN)/python -m tests.support.clock 730 $(PYTEST) -n $(JOBS) -m "not slow" $(ARGS)

test-slow: install redis ## Run the slow tests: Cluster, Sentinel, nginx, packaging
	$(PYTEST) -n $(JOBS) -m slow $(ARGS)

test-browser: install redis $(VENV)/.browser ## Drive the console in Chromium
	$(PYTEST) tests/browser $(ARGS)

test-clients: install redis ## Drive a server with real client packages, Python and npm
	@sh tests/clients/set-up.sh $(BIN)/python
	$(PYTEST) tests/clients $(ARGS)

test-frameworks: install redis $(VENV)/.frameworks ## Host agents of four other frameworks
	$(PYTEST) -n $(JOBS) --dist loadgroup tests/frameworks $(ARGS)

# Between them, these use every dependency: real servers, Redis in three set-ups, a model, MCP, spans.
# The hosted frameworks are left out, since constraints.txt pins them at their lower bounds.
LOWEST := tests/server/test_settings.py tests/server/test_gateway.py tests/server/test_encryption.py \
	tests/server/test_telemetry.py tests/server/stores/test_urls.py tests/e2e/test_large_replies.py \
	tests/server/stores/test_redis.py::test_the_urls_of_the_redis_package_lead_where_they_lead_it \
	tests/server/stores/test_redis.py::test_a_refusal_at_the_start_names_the_cause_and_never_the_password \
	tests/server/stores/test_failover.py::test_each_stage_of_a_slot_move_is_followed \
	tests/server/stores/test_failover.py::test_a_deposed_master_is_left_while_it_still_takes_writes \
	tests/orchestrations/test_transport.py tests/orchestrations/test_served.py tests/orchestrations/test_mcp.py \
	tests/server/test_schedule.py

test-lowest: redis .tools/lowest/.ready ## Run some tests with each dependency at its lower bound
	.tools/lowest/bin/python -m pytest -n $(JOBS) $(or $(ARGS),$(LOWEST))

.tools/lowest/.ready: pyproject.toml | $(VENV)/.runtime
	@rm -rf $(@D) && $(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/python scripts/lowest.py mcp otel pydantic-ai > $(@D)/pins.txt
	$(BIN)/python -m pip --python $(@D)/bin/python install --quiet --no-compile -r $(@D)/pins.txt -e . \
		hypothesis jsonschema pytest pytest-asyncio pytest-timeout pytest-xdist
	@touch $@

failovers: install redis ## Fail Redis over 20 times by Sentinel and 20 in a Cluster, and count lost writes
	$(BIN)/python -m tests.server.stores.failovers sentinel 20
	$(BIN)/python -m tests.server.stores.failovers cluster 20

chaos: install redis ## Run conversations under kills and freezes, and check them (ARGS=--help)
	$(BIN)/python -m tests.chaos $(ARGS)

simulate: install ## Run many simulated histories with faults, and check them (ARGS=--help)
	$(BIN)/python -m tests.simulation $(ARGS)

test-model: install redis ## Run a real model under llama.cpp through the server
	@sh tests/model/set-up.sh $(BIN)/python
	$(PYTEST) tests/model $(ARGS)

bench: install redis $(VENV)/.frameworks ## Measure speed and memory (ARGS=--help lists the parts)
	$(BIN)/python -m benchmarks $(ARGS)

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Mend what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lock: ## Pin new dependencies in constraints.txt, with uv (ARGS=--upgrade moves all pins)
	uv pip compile pyproject.toml --all-extras --group dev --group browser --group frameworks --universal --python-version 3.11 \
		--quiet --no-annotate --custom-compile-command "make lock" -o constraints.txt $(ARGS)

redis:
	@sh scripts/find-redis.sh

$(BIN)/python:
	@PYTHON="$(PYTHON)" sh scripts/make-venv.sh $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	@$(BIN)/python scripts/install.py
	@touch $@

# $(VENV)/.NAME stands for the dependency group NAME of pyproject.toml.
$(VENV)/.%: $(VENV)/.runtime
	@$(BIN)/python scripts/install.py $*
	@touch $@
