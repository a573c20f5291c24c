# The front door: each target sets up what it needs, then calls CMake. docs/building.md says more.

PREFIX ?= /usr/local
VENV := build/venv
PYTHON := $(VENV)/bin/python
PYTEST := $(PYTHON) -m pytest -q --numprocesses 2 --dist loadfile --max-worker-restart 0
CONFIGURE := cmake -S . -G Ninja -DCMAKE_C_COMPILER=clang-19 --log-level=WARNING
# The build tools need 3.11, and the first python3 may be the older one of an environment that pip is installing into.
BASE_PYTHON = $(shell for python in python3 /usr/bin/python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import tomllib' 2>/dev/null && echo $$python && exit; done; echo python3)
# These load the plain library or install the packages, so a second pass would only repeat the first.
UNSANITIZED = $(wildcard tests/test_installed.py tests/test_sdk_*.py tests/test_live*.py)

.PHONY: all demo dist install uninstall test test-image test-rust test-threads test-integrations fuzz guards lint format bench soak clean dependencies
.NOTPARALLEL:

all: dependencies build/build.ninja
	@cmake --build build
	@ninja -C build -t cleandead >/dev/null

demo: all
	build/bin/cloche run examples/primes.py --input 50
	build/bin/cloche run examples/invoice.ts --input-file examples/invoice.json
	build/bin/cloche run -c 'while True: pass' --timeout 200ms || test $$? = 124

dist: all
	@echo "-- packing"
	@$(PYTHON) -m tools.ship dist

# Under sudo it installs what the user has built: building would fetch everything again, and leave root's files behind.
install: $(shell test -e build -a ! -O build || echo all)
	@$(PYTHON) -B -m tools.ship install "$(PREFIX)" "$(DESTDIR)"

uninstall:
	@$(BASE_PYTHON) -B -m tools.ship uninstall "$(PREFIX)" "$(DESTDIR)"

test: dist test-image test-rust build/.tools build/sanitized/build.ninja
	@tools/install-system-packages bubblewrap fish man-db pkgconf zsh
	@cmake --build build --target c-tests
	@cmake --build build/sanitized --target cloche-cli c-tests
	ctest --test-dir build --output-on-failure
	ctest --test-dir build/sanitized --output-on-failure
	$(PYTEST) tests
	CLOCHE=build/sanitized/bin/cloche $(PYTEST) tests -m "not resources and not sdk" $(UNSANITIZED:%=--ignore=%)
	@$(MAKE) --no-print-directory test-threads

# TSan writes to files, since a test may kill the command or never read its stderr.
test-threads: export TSAN_OPTIONS = log_path=$(CURDIR)/build/threads/races/report
test-threads: all build/.tools build/threads/build.ninja
	@cmake --build build/threads --target cloche-cli test_api test_live
	@rm -rf build/threads/races && mkdir build/threads/races
	ctest --test-dir build/threads --output-on-failure -R '^test_(api|live)$$' && \
		CLOCHE=build/threads/bin/cloche $(PYTEST) @tests/threaded.txt; \
		status=$$?; ! grep -rh '' build/threads/races && exit $$status

fuzz: SECONDS = 300
fuzz: dependencies build/fuzz/build.ninja
	@cmake --build build/fuzz --target $(if $(TARGETS),$(TARGETS:%=fuzz_%),fuzzers)
	@$(PYTHON) -m tools.fuzz --seconds $(SECONDS) $(TARGETS)

test-integrations: test-rust build/.tools
	for suite in $(notdir $(wildcard tests/integrations/*)); do tools/integrate $$suite || exit; done

guards: test-rust build/.tools
	$(PYTHON) -m tools.guards $(GUARDS)

# The vm engine's image, for the tests and the benchmark, apart from the user's own.
test-image: all
ifeq ($(shell uname -m),x86_64)
	@tools/install-system-packages erofs-utils qemu-system-x86
	CLOCHE_CACHE=$(CURDIR)/build/test-cache CLOCHE_HOME=$(CURDIR)/build/test-home build/bin/cloche vm build
endif

# The Rust toolchain, in the same way.
test-rust: all
	CLOCHE_CACHE=$(CURDIR)/build/test-cache CLOCHE_HOME=$(CURDIR)/build/test-home build/bin/cloche rust install

lint: test-rust build/.tools
	@tools/install-system-packages clang-format-19 clang-tidy-19
	tools/lint

format: dependencies build/.tools
	@tools/install-system-packages clang-format-19
	tools/lint --fix

bench: test-image test-rust
	@tools/install-system-packages bubblewrap runsc wrk
	@cmake --build build --target bench-programs
	$(PYTHON) -m bench $(SECTIONS)

soak: all
	$(PYTHON) -m tools.soak $(SOAK)

clean:
	rm -rf build node_modules bench/node_modules

dependencies: $(PYTHON) node_modules/.package-lock.json
	@$(PYTHON) -m tools.prepare build/dependencies.cmake

build/.system: tools/install-system-packages
	@tools/install-system-packages
	@mkdir -p build && touch $@

$(PYTHON): | build/.system
	@echo "-- making a Python environment for the build tools"
	@$(BASE_PYTHON) -m venv $(VENV)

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

build/threads/build.ninja: | dependencies
	@$(CONFIGURE) -B build/threads -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCLOCHE_SANITIZE=thread

build/fuzz/build.ninja: | dependencies
	@$(CONFIGURE) -B build/fuzz -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCLOCHE_SANITIZE=fuzz
