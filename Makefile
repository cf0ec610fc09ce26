PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
DEVICE_PYTHON_VERSIONS ?= 3.11 3.15
# Set this to PyTorch's CPU index to install torch without CUDA.
TORCH_INDEX_URL ?=
BIN := .venv/bin
# Pin Cython in pip's isolated builds too. Another version would regenerate every C file.
PIP := PIP_BUILD_CONSTRAINT=constraints.txt $(BIN)/pip
INSTALL := $(PIP) install --quiet -c constraints.txt
CORE_SOURCES := setup.py $(wildcard sdk/pocketcare/core/*.py sdk/pocketcare/core/*.pxd)
DEVICE_TESTS := -m pytest --confcutdir tests/device tests/device
DEVICE_DIRECTORY := build/device-$(firstword $(DEVICE_PYTHON_VERSIONS))
RUN := PYTHONPATH=export:tests $(BIN)/python -m
DISPLAYED := $(if $(shell command -v xvfb-run),xvfb-run -a -s "-screen 0 1280x1280x24")

# $(call has_version,INTERPRETER,VERSION) is a shell condition.
has_version = $(1) -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(2)")' 2>/dev/null
require_python = $(call has_version,$(1),$(2)) || { echo "$(1) is missing or is not Python $(2). \
Install it from python.org, or run: uv python install $(2)" >&2; exit 1; }

.PHONY: demo test test-device test-clang lint installs examples bench arm arm-answers compat app android apk

demo: .venv/.installed-examples
	$(RUN) examples.demo

test: .venv/.installed-dev
	$(DISPLAYED) $(BIN)/pytest -n 2 --dist loadfile

# The SDK alone, with the latest numpy for each interpreter. constraints.txt is for 3.14 only.
test-device: $(DEVICE_PYTHON_VERSIONS:%=build/device-%/.installed)
	for version in $(DEVICE_PYTHON_VERSIONS); do \
		build/device-$$version/bin/python $(DEVICE_TESTS) || exit 1; \
	done
	POCKETCARE_DISABLE_AVX2=1 $(DEVICE_DIRECTORY)/bin/python $(DEVICE_TESTS)

# Android and macOS compile the core with clang.
test-clang: $(DEVICE_DIRECTORY)/.installed
	rm -rf build/clang/site && mkdir -p build/clang
	printf '[build]\nbuild_base = build/clang\n' > build/clang/setuptools.cfg
	CC=clang DIST_EXTRA_CONFIG=build/clang/setuptools.cfg \
		$(PIP) --python $(<D)/bin/python install --quiet --no-deps --target build/clang/site .
	PYTHONPATH=build/clang/site $(<D)/bin/python $(DEVICE_TESTS)

build/device-%/.installed: pyproject.toml $(CORE_SOURCES) | .venv/.installed-sign
	@$(call require_python,python$*,$*)
	$(if $(filter pyproject.toml,$?),python$* -m venv --clear --without-pip $(@D))
	$(PIP) --python $(@D)/bin/python install --quiet -e ".[sign]" hypothesis pytest
	touch $@

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

installs:
	@$(call require_python,$(PYTHON),$(PYTHON_VERSION))
	$(DISPLAYED) $(PYTHON) tests/installs/check.py

examples: .venv/.installed-examples
	$(RUN) examples.public_datasets

bench: .venv/.installed-bench
	$(RUN) benchmarks $(ONLY)

arm: arm-answers
	$(RUN) arm.instructions

arm-answers: .venv/.installed-dev
	$(RUN) arm.answers

compat: .venv/.installed-dev
	$(RUN) arm.compat

app: .venv/.installed-app build/demo/framingham.pcare build/programme/programme.toml
	for bundle in build/demo/*.pcare; do \
		$(BIN)/pocketcare-export sign $$bundle --key build/programme/signing.key || exit 1; \
	done
	@grep supervisor_pin build/programme/programme.toml
	$(BIN)/python -m demo_app build/demo --data build/app-data --programme build/programme/programme.toml

build/programme/programme.toml: | .venv/.installed-app
	$(BIN)/pocketcare-export setup $(@D)

build/demo/framingham.pcare:
	$(MAKE) demo

android: .venv/.installed-sign
	$(if $(PROGRAMME),,$(error Name the programme's settings: make $(MAKECMDGOALS) PROGRAMME=programme.toml))
	$(RUN) android.gather "$(PROGRAMME)" build/android
	$(BIN)/pip install --quiet --no-deps --no-compile --target build/android/app -r android/libraries.txt

# Without all four, buildozer works for an hour and makes an APK that no phone installs.
SIGNING := P4A_RELEASE_KEYSTORE P4A_RELEASE_KEYSTORE_PASSWD P4A_RELEASE_KEYALIAS P4A_RELEASE_KEYALIAS_PASSWD

apk: android build/android-tools/.installed
	@for name in $(SIGNING); do test -n "$$(printenv $$name)" || { echo "Set $$name: see docs/android.md" >&2; exit 1; }; done
	@case "$$P4A_RELEASE_KEYSTORE" in /*) test -f "$$P4A_RELEASE_KEYSTORE";; *) false;; esac || { echo "P4A_RELEASE_KEYSTORE must be the keystore's full path" >&2; exit 1; }
	. build/android-tools/bin/activate && cd build/android && buildozer android release

build/android-tools/.installed: android/tools.txt
	@$(call require_python,$(PYTHON),$(PYTHON_VERSION))
	$(PYTHON) -m venv build/android-tools
	build/android-tools/bin/pip install --quiet -r android/tools.txt
	touch $@

# An editable install compiles the core's changed modules in place.
# geoclip and NICEx ask for far more than the weights and the code that are used here. lifelines would
# hold pandas below 3, and dice-ml would put XGBoost's GPU build over the CPU one.
.venv/.installed-%: pyproject.toml constraints.txt .python-version $(CORE_SOURCES)
	@$(call require_python,$(PYTHON),$(PYTHON_VERSION))
	@$(call has_version,$(BIN)/python,$(PYTHON_VERSION)) || $(PYTHON) -m venv --clear .venv
	$(if $(and $(TORCH_INDEX_URL),$(filter examples dev bench,$*)),$(INSTALL) --no-deps --index-url $(TORCH_INDEX_URL) torch)
	$(INSTALL) -e ".[$*]"
	$(if $(filter dev bench,$*),$(INSTALL) --no-deps geoclip lifelines NICEx)
	$(if $(filter bench,$*),$(INSTALL) --no-deps dice-ml)
	touch $@
