# Each target sets up its own virtual environment.
PYTHON ?= python3
SOURCES := pyproject.toml setup.py $(wildcard bridge/native/*.cc bridge/native/*.h)
BIN := .venv/bin
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: demo test lint docs bench soak sanitize test-gpu test-versions clean

demo: .venv/installed
	$(BIN)/python examples/demo.py

# Grappler's output differs with oneDNN on and off, so the translators meet both.
test: .venv/installed
	TF_ENABLE_ONEDNN_OPTS=0 $(BIN)/pytest -q -n 2 -m "not hypothesis" -k "not onednn" tests/ops tests/rewrites tests/programs tests/test_loops.py
	TF_ENABLE_ONEDNN_OPTS=1 $(BIN)/pytest -q -n 2

# mypy needs the three source folders laid out as they install.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typing && mkdir -p build/typing
	cp -r bridge build/typing/tfbridge && cp -r passes translators build/typing/tfbridge/
	cd build/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache tfbridge

docs: .venv/installed
	$(BIN)/python docs/generate.py

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

soak: .venv/installed sanitize
	SOAK_CALLS=20000 $(BIN)/pytest -q tests/test_load.py
	$(BIN)/python -m benchmarks.soak
	$(BIN)/pytest -q -n 2 -m hypothesis --hypothesis-profile=soak

sanitize: .venv/installed
	bash .ci/sanitize

TEST_BACKEND ?= webgpu
test-gpu: .venv/installed
	TEST_BACKEND=$(TEST_BACKEND) REQUIRE_DEVICES=1 $(BIN)/pytest -q tests/test_devices.py
	$(BIN)/python -m benchmarks --parts speed --contestants tfbridge --backend $(TEST_BACKEND)

test-versions: .venv/installed
	bash .ci/versions

clean:
	rm -rf .venv .venv-bench build dist *.egg-info bridge/native/*.so

.venv/installed: EXTRAS := dev,openvino,webgpu
.venv-bench/installed: EXTRAS := bench,openvino
%/installed: $(SOURCES)
	$(PYTHON) -m venv $*
	$*/bin/pip install -q -e ".[$(EXTRAS)]"
	touch $@
