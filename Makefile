# Each target first sets up what it needs in .venv, and rebuilds only the native code that changed.
PYTHON ?= python3
WORKERS ?= 2
# The instruction sets to build: all, runnable (on this machine), best (for it), or a list such as baseline,avx2.
DANLU_ISAS ?=
BIN := $(CURDIR)/.venv/bin
BUILD := build/make
ARM_TESTS := tests/devices/cpu $(addprefix tests/native/test_,glue.py loading.py memory.py)
CXX_FILES = $(shell find native tests benchmarks -name '*.h' -o -name '*.cpp')

# CMake looks for ninja on the path. `wheel.cmake=false` leaves the compiling to the `build` target.
export PATH := $(BIN):$(PATH)
# Python compiles what it imports, once. The tests start hundreds of processes, and import little of what is installed.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --config-settings=wheel.cmake=false --editable

.PHONY: build demo test test-gpu test-arm sanitize sanitize-quick fuzz lint format docs dist clean
.NOTPARALLEL:

# WERROR stays as it was last set, so that `make lint` and `make test` do not rebuild after each other.
build: .venv/has-build
	$(BIN)/cmake -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE=$(BIN)/python \
		'-DDANLU_ISAS=$(or $(DANLU_ISAS),runnable)' $(if $(WERROR),-DDANLU_WERROR=$(WERROR))
	$(BIN)/cmake --build $(BUILD) --parallel $(shell getconf _NPROCESSORS_ONLN)
	$(BIN)/cmake --install $(BUILD) --prefix src

demo:
	$(MAKE) build 'DANLU_ISAS=$(or $(DANLU_ISAS),best)'
	$(BIN)/danlu demo

test: build .venv/has-test
	$(BIN)/python tools/write_coverage.py --check
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(TESTS)

# On real hardware, in place of the simulated GPU.
test-gpu: build .venv/has-test .venv/has-cuda
	DANLU_TEST_GPU=1 $(BIN)/pytest tests/devices/cuda
	$(BIN)/python benchmarks/gpu.py

# SANITIZE takes the options of the script, such as `--isa avx2`.
sanitize: .venv/has-build .venv/has-test
	$(BIN)/python tools/sanitize.py $(SANITIZE)

sanitize-quick: .venv/has-build
	$(BIN)/python tools/sanitize.py --quick $(SANITIZE)

# Each reader for FUZZ_SECONDS of CPU time. libFuzzer's log, the corpus and the findings go to build/fuzz.
FUZZ_TARGETS ?= checkpoints prototxt data_files server_requests
FUZZ_SECONDS ?= 600
fuzz: build .venv/has-fuzz
	mkdir -p build/fuzz
	failed=0; for target in $(FUZZ_TARGETS); do \
		$(BIN)/python -m tools.fuzz $$target --seconds $(FUZZ_SECONDS) 2> build/fuzz/$$target.log \
			|| { failed=1; tail build/fuzz/$$target.log; }; \
	done; exit $$failed

# On an emulated Cortex-A76, and int8 again on a Cortex-A53, which has no dot products.
test-arm: .venv/has-build
	QEMU_CPU=cortex-a76 tools/emulate_arm.sh -m pytest --numprocesses $(WORKERS) --dist worksteal $(or $(TESTS),$(ARM_TESTS))
	QEMU_CPU=cortex-a53 tools/emulate_arm.sh -m pytest tests/devices/cpu/test_int8.py

# With WERROR on, the build is also the check that C++ compiles without warnings.
lint: .venv/has-lint
	$(MAKE) build WERROR=ON
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports
	$(BIN)/python tools/write_stubs.py --check
	$(BIN)/mypy

format: build .venv/has-lint
	$(BIN)/python tools/write_stubs.py
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/python tools/write_interface.py

# The API reference is read from the imported package. A broken link, or a page that the navigation lacks, is an error.
docs: build .venv/has-docs
	$(BIN)/mkdocs build --strict
	@echo Open build/manual/index.html

dist: .venv/has-build
	DANLU_ISAS=all $(BIN)/python -m build

clean:
	rm -rf build dist src/danlu/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
