BIN := .venv/bin
INSTALLED := .venv/installed

# There is one pytest worker for each core, so torch gets one thread in each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-unit test-slow test-gpu test-lowest lint

install: $(INSTALLED)

# uv resolves in seconds. Compiled bytecode halves the time that importing ESPnet takes.
$(INSTALLED): pyproject.toml setup.py
	test -x $(BIN)/python || { python=$$(tools/find_python.sh) && "$$python" -m venv .venv; }
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	cd egs2/clotho_cfsr && ./run.sh --corpus demo

test: $(INSTALLED)
	$(PYTEST)

test-unit: $(INSTALLED)
	CFSR_TEST_DATA= $(PYTEST) --ignore tests/integration

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu tests/gpu

# The downloader on the lowest versions that pyproject.toml allows.
test-lowest: $(INSTALLED)
	PYTHONPATH=. $(BIN)/uv run --quiet --no-project --isolated --python $(BIN)/python \
		--with py7zr==1.0.0,urllib3==2.2.0,requests==2.31.0,filelock,tqdm,pytest,hypothesis \
		python -m pytest tests/downloads/test_retries.py tests/downloads/test_archives.py

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/shellcheck --external-sources .ci/run $$(git ls-files '*.sh')
