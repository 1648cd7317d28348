PYTHON ?= python3
BIN := .venv/bin
# Two test processes share the cores evenly: no spinning threads, and no low priority for Ray's.
SHARING := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive RAY_worker_niceness=0

.PHONY: demo test test-slow

demo: .venv/installed
	$(BIN)/lmfmri demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(SHARING) $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Random kills, full disks, a two-node cluster, and further ERP fits. Parts need root.
test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
