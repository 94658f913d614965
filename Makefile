PYTHON ?= python3.11
BIN := .venv/bin
INSTALLED := .venv/installed
DIGITS := models/digits
PEERS := build/bench
LOWEST := build/lowest

.PHONY: demo test test-slow test-lowest lint docs bench mutations sweep fuzz

demo: $(INSTALLED)
	@for target in onnx torch keras; do \
		out=build/demo/digits-$$target; [ $$target != onnx ] || out=build/demo/digits.onnx; \
		$(BIN)/irconv convert $(DIGITS)/deploy.prototxt --to $$target -o $$out --force \
			--sample $(DIGITS)/samples.npz --expect $(DIGITS)/expected.npz || exit; \
	done

test: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile

test-slow: $(INSTALLED) $(PEERS)/installed
	IRCONV_ONNX2TF=$(or $(IRCONV_ONNX2TF),$(PEERS)/onnx2tf) $(BIN)/pytest -q -m slow

# The oldest releases that pyproject.toml allows, with the tests that need no framework and do not
# take today's onnxruntime kernels as their reference.
test-lowest: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable . \
		'pytest>=8' 'pytest-xdist>=3' 'psutil>=6'
	$(LOWEST)/bin/pytest -q -n 2 tests/frontends/caffe tests/frontends/darknet tests/frontends/onnx \
		tests/graph tests/runtime \
		-k 'not (torch or keras or tflite or back_end or what_the_kernel_does)'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict irconv frontends backends
	$(BIN)/lint-imports --no-cache

bench: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python benchmarks/run.py $(JOBS)

mutations: $(INSTALLED)
	$(BIN)/python -m benchmarks.mutations $(ARGS)

sweep: $(INSTALLED)
	$(BIN)/python -m benchmarks.sweep $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/pip install --quiet atheris
	for target in tests/fuzzing/targets/[a-z]*.py; do \
		$(BIN)/python -m tests.fuzzing $$(basename $$target .py) || exit; \
	done

docs: $(INSTALLED)
	$(BIN)/python docs/operator_table.py

# tf-keras asks for the GPU build of TensorFlow, and runs as well on the one that is installed.
$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps tf-keras
	touch $@

# onnx2tf pins its own Python, onnx and TensorFlow. IRCONV_ONNX2TF may name an environment that has it.
$(PEERS)/installed: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(PEERS)/optimum optimum-onnx==0.1.0 \
		'optimum==2.1.*' 'transformers==4.57.*' 'huggingface_hub<1' 'tokenizers==0.22.*'
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(PEERS)/onnx2pytorch onnx2pytorch==0.6.0
ifndef IRCONV_ONNX2TF
	$(BIN)/uv venv --quiet --clear --python 3.12 $(PEERS)/onnx2tf
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/onnx2tf 'onnx2tf[tensorflow]==2.6.9'
endif
	$(BIN)/uv venv --quiet --clear --python 3.12 $(PEERS)/onnx2tf-alone
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/onnx2tf-alone onnx2tf==2.6.9
	touch $@
