# Each target sets up .venv first. TLE_NATIVE=0 skips the C++ part, which GPUs and the checker do not need.
PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV := .venv
BIN := $(VENV)/bin
# The tests already use every core, so more threads in NumPy's products would only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal
export PATH := $(abspath $(BIN)):$(PATH)

NATIVE_SOURCES := CMakeLists.txt $(shell find mlir_ext -type f -not -path 'mlir_ext/test/*' -not -name '*.pyc')
CXX_SOURCES := $(filter %.cpp %.h,$(NATIVE_SOURCES))
INSTALLED := $(VENV)/installed-native$(TLE_NATIVE)
GPUS := cuda:80 cuda:90 cuda:100 hip:gfx950

.PHONY: install demo test test-ascend test-gpu-offline test-gpu fuzz npu-install npu-report lint format docs bench clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml $(NATIVE_SOURCES)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/tle demo

# Every test, with the kernel suite on the CPU and in the checker.
test: install
	$(PYTEST) --target cpu --target check

# The suite through Huawei's compiler: simulated for the 910B, and compiled for the 950.
test-ascend: install
	$(PYTEST) tests/tle/suite --target sim --compile-for Ascend950PR_9579
	$(PYTEST) tests/tle/generated -k the_target_agree --target sim

# The suite through the GPU's passes: compiled for each GPU, and run in the checker as lowered for sm_80 and as scheduled
# for Hopper.
test-gpu-offline: install
	$(PYTEST) tests/tle/suite -p gpu.interpreted $(GPUS:%=--compile-for %)
	$(PYTEST) tests/tle/suite tests/tle/generated -k '(suite and cpu) or agree_on_the or target_agree' \
		-p gpu.interpreted --interpret cuda:90

# `make test-triton-3.6`: the front end and the GPU compile on another Triton, which is kept in build/.
test-triton-%: install
	test -d build/triton-$* || $(BIN)/pip install --quiet --no-deps --target build/triton-$* 'triton==$*.*'
	PYTHONPATH=build/triton-$* $(PYTEST) tests/tle/frontend tests/tle/runtime tests/tle/gpu tests/tle/suite \
		--target cpu --compile-for cuda:90

test-gpu: install
	$(PYTEST) tests/tle/suite tests/tle/ops tests/tle/gpu --target cuda

fuzz: install
	$(BIN)/python -m tests.tle.generated --target cpu --count 5000
	$(BIN)/python -m tests.tle.generated --target sim --count 1000

# torch_npu refuses PyPI's torch, which is built for GPUs, and needs its own version to be torch's. So those go in first.
npu-install:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)+cpu --index-url https://download.pytorch.org/whl/cpu
	$(BIN)/pip install --quiet $(TORCH)+cpu $(subst torch,torch-npu,$(TORCH))
	$(MAKE) install

npu-report: npu-install
	mkdir -p build
	(tle info; python -m pytest tests/tle/suite --target npu -q -rfE --tb=short; python benchmarks/npu_calibration.py) \
		2>&1 | tee build/npu-report.txt

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_SOURCES)

docs: install
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build/html

bench: install
	$(BIN)/python benchmarks/cpu_speed.py
	$(BIN)/python benchmarks/sparse_speed.py
	$(BIN)/python benchmarks/cpu_latency.py
	$(BIN)/python benchmarks/checker.py
	$(BIN)/python benchmarks/autotune.py
	$(BIN)/python benchmarks/ascend.py

clean:
	rm -rf $(VENV) build docs/_build codegen/tle_codegen/native/bin
