PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
PYTEST_OPTIONS := --quiet -rfEs --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST_FLAGS)
# The tests start many interpreters, which should not each compile what they import.
unexport PYTHONDONTWRITEBYTECODE
# Tests share the cores, so BLAS's idle threads should sleep at once instead of spinning.
TEST_ENV := OPENBLAS_NUM_THREADS=1 OPENBLAS_THREAD_TIMEOUT=4
# These start a process for each measurement of memory, kill or race writers, make hundreds of
# updates, follow the tutorials, or drive a browser.
SLOW_TESTS := tests/runtime/test_command_peaks.py tests/runtime/test_fit_peaks.py \
	tests/store/test_crashes.py tests/store/test_racing.py tests/indexing/test_update.py \
	tests/project/test_tutorials.py tests/service/page
# The main job from the command line, and every place that leans on a library's finer points.
LOWEST_TESTS := tests/cli tests/sources tests/io tests/estimator tests/runtime/test_cluster.py \
	tests/search/test_match.py tests/service/test_questions.py tests/pca/test_int8.py \
	tests/store/test_format.py tests/store/test_frozen.py tests/ingest/test_watch.py
# These make their input with a newer h5py or PyAV than it takes to read it.
LOWEST_TESTS += \
	--deselect tests/sources/test_arrays.py::test_files_that_cannot_be_used_name_the_cause \
	--deselect tests/sources/test_containers.py::test_a_turned_video_comes_upright

.PHONY: demo test test-slow test-embed test-lowest lint bench lock

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py out/demo

test: .venv/dev.installed
	$(TEST_ENV) $(BIN)/pytest $(PYTEST_OPTIONS) $(addprefix --ignore=,$(SLOW_TESTS))

test-slow: .venv/dev.installed
	$(TEST_ENV) $(BIN)/pytest $(PYTEST_OPTIONS) $(SLOW_TESTS)

# It runs a pretrained model, which it downloads unless that is cached.
test-embed: .venv/torch.installed
	$(BIN)/pytest --quiet -rfEs $(PYTEST_FLAGS) tests/networks/test_pretrained.py \
		tests/project/test_pretrained_tutorial.py

test-lowest: .venv-lowest/installed
	$(TEST_ENV) .venv-lowest/bin/pytest $(PYTEST_OPTIONS) $(LOWEST_TESTS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

bench: .venv/torch.installed
	$(BIN)/pip install --quiet --editable '.[bench]'
	benchmarks/all.sh $(BIN)/python

# PyTorch is left out, as what it needs depends on its build.
lock: $(BIN)/uv
	echo torch | $(BIN)/uv pip compile --quiet pyproject.toml --extra dev --extra embed --excludes - \
		--universal --python-version 3.11 --no-header --no-annotate --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[$*]'
	touch $@

# PyTorch comes by pip, which heeds a machine's own settings for a build without CUDA.
.venv/torch.installed: .venv/dev.installed
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(INSTALL) --editable '.[embed]'
	touch $@

# Made afresh, because an install keeps any version that is there and allowed.
.venv-lowest/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest/bin/python --resolution lowest-direct \
		--editable '.[test]'
	touch $@
