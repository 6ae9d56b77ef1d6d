# Each target makes the virtual environment that it needs, and rebuilds what is stale.

PYTHON ?= python3
VENV ?= .venv
ASV ?= --quick --dry-run
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
EDITABLE := $(INSTALL) --no-build-isolation --editable
CORE := $(shell find thsub_engine/_core -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
STUBBED := $(subst /,.,$(basename $(shell find thsub_engine -name '*.pyi')))
CHECKED := build/checked-tree

.PHONY: demo test test-oldest test-newest build lint bench races soak checked x86 package clean

demo: build
	$(BIN)/thsub demo

test: build $(VENV)/test.stamp
	$(BIN)/python -m pytest -q -n 2 -m 'not cluster and not browser'
	$(BIN)/python -m pytest -q -m 'cluster or browser'

# The tests again, on the oldest and the newest versions of Python and the dependencies. Needs micromamba.
test-oldest test-newest: test-%: build
	BUILT_WITH=$(BIN)/python bash .ci/versions $*

build: $(VENV)/core.stamp

lint: build $(VENV)/test.stamp $(VENV)/lint.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	git ls-files "*.pyx" "*.pxd" | xargs -P 2 -n 40 $(BIN)/cython-lint
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest $(STUBBED) --mypy-config-file pyproject.toml --allowlist .ci/stubtest-allowlist
	$(BIN)/lint-imports --no-cache

# Runs each benchmark once, to show that it works. For figures, run `make bench ASV=`.
bench: build $(VENV)/test.stamp $(VENV)/bench.stamp
	$(BIN)/asv machine --yes >/dev/null
	ASV_PYTHONPATH=$(CURDIR) $(BIN)/asv run --python=same --show-stderr $(ASV)

races: build $(VENV)/test.stamp $(VENV)/bench.stamp
	$(BIN)/python -m benchmarks.races

soak: build $(VENV)/test.stamp
	$(BIN)/python -m tests.soak

# The tests again, on a copy built with bounds checks, ASan and UBSan. Needs GCC on Linux.
checked: $(VENV)/test.stamp
	mkdir -p $(CHECKED)
	tar --exclude='*.so' --exclude=__pycache__ -cf - thsub_engine tests benchmarks examples docs *.md *.toml setup.py LICENSE \
	    | tar -xf - -C $(CHECKED)
	cd $(CHECKED) && THSUB_CHECKED=1 $(BIN)/python setup.py --quiet build_ext --inplace
	cd $(CHECKED) && PYTHONPATH=$$PWD PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	    LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	    $(BIN)/python -m pytest -q -n 2 --durations=8 -m 'not cluster and not browser and not memory'

# The core's tests on an emulated x86-64, with and without AVX2. `.ci/x86` says what it needs.
x86: $(VENV)/tools.stamp
	PYTHON=$(BIN)/python bash .ci/x86

package: $(VENV)/tools.stamp
	PYTHON=$(BIN)/python bash .ci/package

clean:
	rm -rf $(VENV) .venv-oldest-* .venv-newest-* build dist *.egg-info
	find thsub_engine -name '*.so' -delete

$(VENV)/tools.stamp: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --group build
	@echo "Compiling the core. The first time takes a few minutes."
	$(EDITABLE) '.[cli]'
	@touch $@

$(VENV)/core.stamp: $(VENV)/tools.stamp setup.py $(CORE)
	$(BIN)/python setup.py --quiet build_ext --inplace
	@touch $@

$(VENV)/test.stamp: $(VENV)/tools.stamp
	$(EDITABLE) '.[cli,plot,pandas,ray,spark]' --group test
	@touch $@

$(VENV)/lint.stamp $(VENV)/bench.stamp: $(VENV)/%.stamp: $(VENV)/tools.stamp
	$(INSTALL) --group $*
	@touch $@
