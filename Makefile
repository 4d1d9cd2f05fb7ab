PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest/bin
OLDEST_TESTS := $(addprefix tests/,archive cli config records test_api.py report/test_page.py report/test_figures.py \
	circuit/qasm circuit/test_from_qiskit.py workflow/cluster/test_local.py \
	$(addprefix methods/,pauli_propagation peps stabilizer tensor_network))

.PHONY: demo test test-slow test-oldest test-install lint docs

demo: $(VENV)/.has-flowsim
	$(BIN)/flowsim run configs/ghz.yaml

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n 2 -m "not slow" $(TESTFLAGS)

# One at a time, as most of these use every core.
test-slow: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -m slow $(TESTFLAGS)

test-oldest: $(VENV)/oldest/.installed
	$(OLDEST)/python -m pytest -q -n 2 -m "not slow" $(OLDEST_TESTS)

test-install: $(VENV)/.has-flowsim
	PYTHON=$(BIN)/python .ci/install

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-flowsim: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

$(VENV)/oldest/.installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/oldest
	$(OLDEST)/python .ci/oldest.py > $(VENV)/oldest/constraints.txt
	$(OLDEST)/python -m pip install -q -c $(VENV)/oldest/constraints.txt -e ".[dask,hdf5,tables]" \
		jsonschema pytest pytest-timeout pytest-xdist
	touch $@
