PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, and each would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: example example-training test pytest checks docs

example: .venv/installed
	$(BIN)/python examples/study.py

example-training: .venv/installed
	$(BIN)/triskel run examples/joint_diagnosis.py

test: .venv/installed-dev
	$(MAKE) --no-print-directory -j2 pytest checks

# The kernels come first, or each of the tests' first processes would compile them for itself.
pytest: .venv/installed-dev
	$(BIN)/python -c 'from triskel import kernels; kernels.warm()'
	$(BIN)/pytest -q -n 2 --dist worksteal

checks: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, in site/index.html.
docs: .venv/installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

.PHONY: coverage bench bench-sql bench-models soak fuzz installs

coverage: .venv/installed-dev
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q -n 2 --dist worksteal
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

# For slow links: make bench BENCH=--slow-links
bench: .venv/installed-dev .venv-spu/installed
	$(BIN)/python benchmarks/peers/compare.py --spu .venv-spu/bin/python $(BENCH)

.venv-spu/installed:
	$(PYTHON) -m venv .venv-spu
	.venv-spu/bin/pip install --quiet spu==0.9.5 jax==0.4.34 jaxlib==0.4.34 numpy==1.26.4
	touch $@

# For some queries only: make bench-sql BENCH="--queries 3 13"
bench-sql: .venv/installed-dev .venv-tpch/installed
	$(BIN)/python benchmarks/tpch.py --tools .venv-tpch/bin $(BENCH)

# The extension that holds the queries' text loads only in the DuckDB that it was built for.
.venv-tpch/installed:
	$(PYTHON) -m venv .venv-tpch
	.venv-tpch/bin/pip install --quiet tpchgen-cli duckdb==1.5.5 duckdb-extension-tpch==1.5.5
	touch $@

# For less: make bench-models BENCH="bert --texts 2 --skip uncalibrated timing"
bench-models: .venv/installed-dev .venv-torch/installed
	$(BIN)/pip install --quiet --editable '.[models]'
	.venv-torch/bin/python benchmarks/export_models.py .models
	$(BIN)/python benchmarks/models.py $(BENCH)

.venv-torch/installed:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/pip install --quiet torch==2.13.0
	.venv-torch/bin/pip install --quiet transformers onnx onnxscript
	touch $@

soak: .venv/installed-dev
	$(BIN)/python benchmarks/soak.py

fuzz: .venv/installed-dev
	$(BIN)/pip install --quiet atheris
	for parser in frames graphs moose trees; do $(BIN)/python benchmarks/fuzz.py $$parser || exit; done

# Needs Python 3.11 and 3.13. To name them: make installs INSTALLS="--python PATH PATH"
installs: .venv/installed-dev
	$(BIN)/python benchmarks/installs.py $(INSTALLS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[example]'
	touch $@

# uv is minutes faster, but does not read pip's settings, such as a private mirror.
.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]' \
		|| $(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
