BIN := .venv/bin
# Two test processes share the cores evenly: no spinning threads, and no low priority for Ray's.
SHARING := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive RAY_worker_niceness=0

.PHONY: demo test test-slow check-python

demo: .venv/installed
	$(BIN)/lmfmri demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(SHARING) $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Random kills, full disks, a two-node cluster, public data and more ERP fits. Parts need root.
test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

# Checked every time. The file changes, and all is installed again, only if .venv is replaced.
.venv/pyvenv.cfg: check-python
	@sh scripts/make-venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/installed
