PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint extras benchmark

demo: .venv/core-installed
	$(BIN)/cohortveil demo --out out/demo

test: .venv/dev-installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With the extras installed, `make test` also runs the tests that need them.
extras: .venv/extras-installed

benchmark: extras
	$(BIN)/python -m benchmarks

.venv/core-installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev-installed: .venv/core-installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.venv/extras-installed: .venv/dev-installed
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[benchmark,dask,lightgbm,linkage,onnx,postgres,spark,torch,xgboost]"
	touch $@
