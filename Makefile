PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
BENCHMARKS := verdicts budget phone_time turns quality profiles bisection overhead startup flashing leases reading history formats reports scale memory faults

.PHONY: demo demo-llama test test-unit test-lowest test-slow test-llama lint benchmark schema pins

demo: .venv/.product
	$(BIN)/phonerack demo

# SUITE=speed, SUITE=quality or SUITE=text runs only that one, and picks nothing.
demo-llama: .venv/.product
	release=$$($(BIN)/python examples/llama.cpp/prepare.py) && \
	$(BIN)/phonerack run $$release --config examples/llama.cpp/phonerack.yml --virtual 1 $(if $(SUITE),--suite $(SUITE))
	$(if $(SUITE),,$(BIN)/phonerack pick --best decode_tps --where "perplexity < 32")

test: .venv/.dev
	$(BIN)/pytest --numprocesses 4 --dist worksteal --ignore-glob "tests/cli/test_llama_*.py" -m "not slow" $(ARGS)

test-unit: .venv/.dev
	$(BIN)/pytest --numprocesses auto --dist worksteal tests/unit $(ARGS)

# The unit tests, on the oldest version of each dependency that pyproject.toml allows.
test-lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip compile --quiet --python .venv/lowest --resolution lowest-direct --extra postgresql \
		--output-file .venv/lowest/constraints.txt pyproject.toml >/dev/null
	$(BIN)/uv pip install --quiet --python .venv/lowest --constraint .venv/lowest/constraints.txt --editable '.[dev]'
	.venv/lowest/bin/pytest --numprocesses auto --dist worksteal -W default tests/unit $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m slow $(ARGS)

# Real llama.cpp and real weights, which `make demo-llama` fetches, and an older release.
test-llama: .venv/.dev
	$(BIN)/python examples/llama.cpp/prepare.py 8646
	$(BIN)/pytest --numprocesses 2 tests/cli/test_llama_*.py $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.dev .venv/peers/.installed .venv/wa/.installed
	tests/support/get-adbd.sh
	$(BIN)/python examples/llama.cpp/prepare.py
	missed=; .venv/peers/bin/python -m benchmarks.changes || missed=changes; \
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || missed="$$missed $$name"; done; \
	[ -z "$$missed" ] || { echo "Missed a target: $$missed"; exit 1; }

# After a change to the config's keys.
schema: .venv/.product
	$(BIN)/phonerack schema >docs/phonerack.schema.json

# Records the versions in .venv as the tested ones.
pins:
	{ echo "# The versions that the tests ran on. Written by 'make pins'."; $(BIN)/pip freeze --exclude-editable; } >constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Phonerack needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

# Apart, since Otava pins an older numpy.
.venv/peers/.installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[peers]'
	@touch $@

# Workload Automation is only run, as a command.
.venv/wa/.installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/wa
	.venv/wa/bin/python -m pip install --quiet --disable-pip-version-check wlauto==3.3.1 devlib==1.3.4
	@touch $@

.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@touch $@
