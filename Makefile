# The front door: each target sets up what it needs, then calls CMake. docs/building.md says more.

VENV := build/venv
PYTHON := $(VENV)/bin/python
CONFIGURE := cmake -S . -G Ninja -DCMAKE_C_COMPILER=clang-19 --log-level=WARNING

.PHONY: all demo test lint format bench clean dependencies
.NOTPARALLEL:

all: dependencies build/build.ninja
	@cmake --build build

demo: all
	build/bin/cloche run examples/primes.py --input 50
	build/bin/cloche run examples/invoice.ts --input-file examples/invoice.json
	build/bin/cloche run -c 'while True: pass' --timeout 200ms || test $$? = 124

test: all build/.tools build/sanitized/build.ninja
	@cmake --build build --target c-tests
	@cmake --build build/sanitized --target cloche-cli c-tests
	ctest --test-dir build --output-on-failure
	ctest --test-dir build/sanitized --output-on-failure
	$(PYTHON) -m pytest -q tests
	CLOCHE=build/sanitized/bin/cloche $(PYTHON) -m pytest -q tests -m "not resources"

lint: all build/.tools
	@tools/install-system-packages clang-format-19 clang-tidy-19
	tools/lint

format: dependencies build/.tools
	@tools/install-system-packages clang-format-19
	tools/lint --fix

bench: all
	@tools/install-system-packages bubblewrap runsc
	@cmake --build build --target bench-programs
	$(PYTHON) -m bench $(SECTIONS)

clean:
	rm -rf build node_modules bench/node_modules

dependencies: $(PYTHON) node_modules/.package-lock.json
	@$(PYTHON) -m tools.prepare build/dependencies.cmake

build/.system: tools/install-system-packages
	@tools/install-system-packages
	@mkdir -p build && touch $@

$(PYTHON): | build/.system
	@echo "-- making a Python environment for the build tools"
	@python3 -m venv $(VENV)

build/.tools: tools/requirements.txt | $(PYTHON)
	@echo "-- installing the tools for tests and lint"
	@$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps -r $<
	@touch $@

node_modules/.package-lock.json: package-lock.json | build/.system
	@echo "-- installing npm packages"
	@npm ci --loglevel=error
	@touch $@

build/build.ninja: | dependencies
	@$(CONFIGURE) -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo

build/sanitized/build.ninja: | dependencies
	@$(CONFIGURE) -B build/sanitized -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCLOCHE_SANITIZE=ON
