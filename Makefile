PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, every process would compile the project again as it starts.
unexport PYTHONDONTWRITEBYTECODE
# Installing builds the page, so a change to it installs again.
PAGE := $(shell find clients/web/src -type f ! -path "*/generated/*") $(wildcard clients/web/*.*)

.PHONY: run test test-unit prove lint chaos bench upgrade

# ARGS goes to `callup start` or to pytest.
run: .venv/.server
	@exec $(BIN)/callup start --dir .callup --welcome $(ARGS)

# Without ARGS, the whole suite runs in three processes.
test: .venv/.dev tests/support/coding_tools/node_modules
	$(BIN)/pytest $(or $(ARGS),--numprocesses=3)

# The tests that need no server.
test-unit: .venv/.dev
	$(BIN)/pytest tests/unit $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m bench.dispatch $(ARGS)

# Moves every pin to the newest version that pyproject.toml allows.
upgrade: | $(BIN)/pip
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[server,dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

# The slow proofs of docs/deploying.md.
prove: .venv/.dev
	$(BIN)/pytest --timeout=3600 -o 'python_files=prove_*.py' tests/deploy/proofs $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python clients/web/check.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
		{ echo "Callup needs Python 3.15 or later. Name one, as in: make PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.server: pyproject.toml constraints.txt $(PAGE) | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[server]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[server,dev]'
	@touch .venv/.server $@

# The real coding tools that tests/e2e/runtime drives. Claude Code comes with claude-agent-sdk.
tests/support/coding_tools/node_modules: tests/support/coding_tools/package.json | .venv/.dev
	cd $(@D) && "$(CURDIR)/$(BIN)/python" "$(CURDIR)/clients/web/nodejs.py" \
		install --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error
	@touch $@
