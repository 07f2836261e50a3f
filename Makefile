# Each goal sets up what it needs in .venv. To use an environment of your own: make test VENV=path
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
AS_ROOT := $(shell [ "$$(id -u)" = 0 ] || echo sudo)

.PHONY: demo test test-wide test-slow test-avx2 test-gpu gpu-bundle fuzz accuracy nvcc oracle arm lint bench docs
.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/installed-demo
	$(BIN)/compiler-ops demo $(if $(IMAGE),"$$IMAGE")

test: nvcc oracle arm
	$(BIN)/python -m pytest -n auto

# Every operator once on each simulator, and a sample for every schedule.
test-wide: $(VENV)/installed-test
	$(BIN)/python -m pytest -n auto -m wide

# Every sample in every dtype, arrays past 2**31 elements, and installing from a wheel.
test-slow: nvcc oracle arm
	$(BIN)/python -m pytest -n auto -m slow

# The CPU's tests again, with no kernel using more than AVX2. For an x86 machine that has AVX-512.
test-avx2: nvcc oracle arm
	COMPILER_OPS_MAX_ISA=avx2 $(BIN)/python -m pytest -n auto \
		--ignore tests/targets/cuda --ignore tests/targets/npu --ignore tests/targets/sim -k 'not (ascend or mlu or cuda)'

# The campaign in docs/testing.md.
fuzz: $(VENV)/installed-demo
	$(BIN)/compiler-ops fuzz --jobs $$(nproc) --programs 20000
	$(BIN)/compiler-ops fuzz --jobs $$(nproc) --programs 1000 \
		--target cuda+sim --target ascend+sim --target mlu+sim

# Prints the table in docs/accuracy.md, from every float32 input.
accuracy: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -m slow tests/targets/cpu/test_every_float32.py

# For a machine with an NVIDIA GPU. It fails if there is none, where `make test` skips.
test-gpu: nvcc
	$(BIN)/python -c 'from compiler_ops.targets.cuda.driver import get_device; print(get_device())'
	$(BIN)/python -m pytest -n 4 tests/targets/cuda/test_gpu.py -m 'slow or not slow'
	$(BIN)/python -m compiler_ops.benchmarks.cuda_device

# The device tests and benchmarks as a folder that needs no TVM, for a GPU on another machine.
gpu-bundle: $(VENV)/installed-test
	$(BIN)/python -m compiler_ops.bundle.build gpu-bundle --arch $(or $(ARCH),sm_90) \
		--python $(or $(GPU_PYTHON),3.12)

# The tests' packages, and NVIDIA's wheel of nvcc if the machine has no other.
nvcc: $(VENV)/installed-test
	@$(BIN)/python -c 'from compiler_ops.targets.cuda.nvcc import find_nvcc; find_nvcc()' 2>/dev/null \
		|| $(BIN)/python -m pip install --disable-pip-version-check --editable ".[nvcc]"

# The official fastText and the corpora that the tests compare it on, from Debian or Ubuntu.
oracle:
	@command -v fasttext >/dev/null && test -d /usr/share/wordnet -a -e /usr/share/dictd/gcide.dict.dz \
		|| { $(AS_ROOT) apt-get update && $(AS_ROOT) apt-get install --yes --no-install-recommends \
			fasttext wordnet-base dict-gcide; }

# What links kernels for Arm and, on any other machine, emulates it. From Debian or Ubuntu.
ifeq ($(shell uname -m),aarch64)
HAS_ARM := command -v aarch64-linux-gnu-gcc
ARM_PACKAGES := gcc libc6-dev
else
HAS_ARM := command -v aarch64-linux-gnu-gcc && command -v qemu-aarch64 \
	&& test -e /usr/aarch64-linux-gnu/include/stdio.h
ARM_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
endif
arm:
	@{ $(HAS_ARM); } >/dev/null \
		|| { $(AS_ROOT) apt-get update && $(AS_ROOT) apt-get install --yes --no-install-recommends \
			$(ARM_PACKAGES); }

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/installed-bench
	$(BIN)/compiler-ops bench

docs: $(VENV)/installed-demo
	$(BIN)/compiler-ops ops --markdown > docs/operators.md.partial
	mv docs/operators.md.partial docs/operators.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --disable-pip-version-check --editable ".[$*]"
	touch $@
