# `make demo` and `make test` first install what they lack: Debian's or Ubuntu's packages, and Python's in $(VENV).
# The build itself is CMake's.
VENV ?= .venv
JOBS ?= $(shell nproc)
PYTHON := $(abspath $(VENV))/bin/python

BUILD_PACKAGES := gcc libc6-dev cmake ninja-build
PYTHON_PACKAGES := python3-dev python3-venv
TEST_PACKAGES := clang g++ pkg-config libcmocka-dev ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd \
	libvulkan1 mesa-vulkan-drivers vulkan-validationlayers spirv-tools

export CMAKE_GENERATOR ?= Ninja

.PHONY: all demo test test-build clean
all:
	cmake -S . -B build
	cmake --build build -j $(JOBS)

# An NVIDIA GPU needs NVRTC. Where there is no toolkit, it comes from NVIDIA's wheel.
NVRTC_WHEEL ?= $(and $(wildcard /dev/nvidiactl),$(if $(wildcard /usr/local/cuda/lib64/libnvrtc.so.*),,build/nvrtc))

demo: $(NVRTC_WHEEL)
	@.ci/install $(BUILD_PACKAGES)
	cmake -S . -B build
	cmake --build build -j $(JOBS) --target demo
	$(if $(NVRTC_WHEEL),TILEWRIGHT_NVRTC_DIR=$(abspath $(NVRTC_WHEEL))/nvidia/cu13/lib) build/demo

build/nvrtc: | $(PYTHON)
	$(PYTHON) -m pip install --quiet --target $@ 'nvidia-cuda-nvrtc==13.*'

$(PYTHON):
	@.ci/install $(PYTHON_PACKAGES)
	python3 -m venv $(VENV)

$(VENV)/requirements.txt: tests/requirements.txt | $(PYTHON)
	$(PYTHON) -m pip install --quiet --no-compile --requirement $<
	cp $< $@

test-build: $(VENV)/requirements.txt
	@.ci/install $(BUILD_PACKAGES) $(PYTHON_PACKAGES) $(TEST_PACKAGES)
	cmake -S . -B build -DPython_EXECUTABLE=$(PYTHON)
	cmake --build build -j $(JOBS)

test: test-build
	cd build && ctest -j $(JOBS) --output-on-failure --no-tests=error
	PYTHONPATH=$(abspath build/python) $(PYTHON) -m pytest -q -n $(JOBS) -m 'not slow' --validate

clean:
	rm -rf build build-*
