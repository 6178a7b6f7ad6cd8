PYTHON ?= python3
MICROMAMBA ?= micromamba
BIN := .venv/bin

.PHONY: demo test test-slow test-all lint bench seaweedfs

demo: .venv/installed-test
	$(BIN)/python examples/demo.py

test: .venv/installed-test
	$(BIN)/pytest -m "not slow" --numprocesses auto --maxprocesses 4

test-slow: .venv/installed-test .venv/installed-frameworks
	$(BIN)/pytest -m slow

test-all: test test-slow

seaweedfs: .venv/seaweedfs/bin/weed

bench: .venv/installed-bench seaweedfs
	$(BIN)/python benchmarks/loading.py cached $(if $(CHART),--chart $(CHART))
	$(BIN)/python benchmarks/loading.py uncached
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/checks.py cached
	$(BIN)/python benchmarks/checks.py uncached
	$(BIN)/python benchmarks/options.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/transforming.py
	$(BIN)/python benchmarks/remote.py
	$(BIN)/python benchmarks/copying.py

# mypy finds a package by its folder's name, so it reads the checkout through a link called shardset.
lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typecheck && ln -sfn ../.. .venv/typecheck/shardset
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

# The S3 server of the slow tests. It is one program, moved into place only once it is whole.
.venv/seaweedfs/bin/weed: | $(BIN)/python
	rm -rf .venv/seaweedfs .venv/seaweedfs-new
	$(MICROMAMBA) create --yes --quiet --prefix "$(CURDIR)/.venv/seaweedfs-new" --channel conda-forge seaweedfs=4.18
	mv .venv/seaweedfs-new .venv/seaweedfs
