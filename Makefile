PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
GPU_VENV := .venv-gpu
LOWEST_VENV := build/lowest
PACKAGES := cli client engine export local model proto server
KERNELS := engine/backends/cpu/_kernels.abi3.so
KERNEL_SOURCES := $(wildcard engine/backends/cpu/kernels/*)
SANITIZED := build/sanitized/kernels.so
ARM := $(CURDIR)/build/arm
TOOLS := $(CURDIR)/build/tools
PARALLEL := --numprocesses auto --dist loadgroup
# Without this a compile error would only leave the kernels out.
export OCTAVO_REQUIRE_KERNELS := 1

.PHONY: run test test-slow test-models test-deploy test-deploy-quick soak sanitize bench bench-load
.PHONY: bench-batch bench-fleet bench-speech bench-translation bench-host bench-size bench-local gpu-kit
.PHONY: test-frameworks test-lowest record-release gpu-check gpu-trace test-arm bench-against profile lint format stubs check-ort-api dev browser-and-curl

run: $(VENV)/cpu.installed $(KERNELS) ## Serve the default model and show a first translation
	$(BIN)/python scripts/first_run.py

test: lint $(GPU_VENV)/installed ## Lint, type-check and test
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-slow: dev $(GPU_VENV)/installed browser-and-curl ## Run the tests that are slow by nature
	$(BIN)/pytest $(PARALLEL) -m slow $(ARGS)

test-lowest: $(LOWEST_VENV)/installed $(GPU_VENV)/installed ## Test with the lowest dependencies that we declare
	$(LOWEST_VENV)/bin/pytest $(PARALLEL) $(ARGS)

test-frameworks: dev build/frameworks/installed ## Call a server from LangChain, LlamaIndex, LiteLLM and Cohere
	build/frameworks/bin/pytest tests/frameworks --octavo=$(BIN)/octavo $(ARGS)

test-models: dev ## Compare real checkpoints with transformers on TEXT, a file of English lines
	$(BIN)/pytest -m models $(if $(TEXT),--text=$(TEXT)) \
		$(if $(DOCUMENTS),--documents=$(DOCUMENTS) --reference=$(REFERENCE)) $(ARGS)

soak: dev ## Send a server 20,000 mixed requests, and check every answer and its memory
	$(BIN)/pytest -m soak -s

sanitize: dev $(SANITIZED) ## Run the kernels' tests and fuzzers under AddressSanitizer and UBSan
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 $(BIN)/pytest --capture=sys --library $(SANITIZED) \
		-m '' tests/engine/backends/cpu/kernels

test-arm: dev $(ARM)/installed ## Check that an Arm build gives the same bits, under qemu; needs root
	rm -rf $(ARM)/packages/octavo && mkdir $(ARM)/packages/octavo
	cp -r $(PACKAGES) $(ARM)/packages/octavo
	aarch64-linux-gnu-g++ -std=c++17 -O3 -ffp-contract=off -fno-math-errno -shared -fPIC \
		$(filter %.cc,$(KERNEL_SOURCES)) -o $(ARM)/packages/octavo/$(KERNELS)
	$(BIN)/pytest -m arm

test-deploy: dev $(TOOLS)/installed build/debian.installed ## Build and run all of deploy/; needs root
	PATH=$(TOOLS)/bin:$$PATH $(BIN)/pytest tests/deploy -rP --show-capture=stdout

test-deploy-quick: dev $(TOOLS)/installed ## The same without the images and Go; needs micromamba
	PATH=$(TOOLS)/bin:$$PATH $(BIN)/pytest tests/deploy -m 'not needs_root'

record-release: dev ## Record what a release promises: make record-release REVISION=HEAD
	PYTHONPATH=tests $(BIN)/python -m promises.record $(REVISION)

bench-load: dev ## Measure how the server holds under load: make bench-load SOURCE=english.txt
	$(BIN)/python -m benchmarks.load --source "$(SOURCE)" $(ARGS)

bench-batch: dev ## Kill a batch job twice, and measure its rate: make bench-batch SOURCE=english.txt
	$(BIN)/python -m benchmarks.batch --source "$(SOURCE)" $(ARGS)

bench-fleet: dev ## Measure reloads, forty models and a key's limit: make bench-fleet SOURCE=english.txt
	$(BIN)/python -m benchmarks.fleet --source "$(SOURCE)" $(ARGS)

bench-speech: dev ## Measure word errors, memory and a neighbour's wait: make bench-speech SOURCE=english.txt
	$(BIN)/python -m benchmarks.speech --source "$(SOURCE)" $(ARGS)

bench-host: dev ## Measure the server over a simulated device: make bench-host SOURCE=english.txt
	$(BIN)/python -m benchmarks.host --source "$(SOURCE)" $(ARGS)

bench-size: dev ## Measure a large model's export, start and quality: make bench-size SOURCE=english.txt
	$(BIN)/python -m benchmarks.size --source "$(SOURCE)" $(ARGS)

bench-translation: dev ## Measure spans, glossaries and formats. It takes the files of `make bench`
	$(BIN)/python -m benchmarks.translation --source "$(SOURCE)" --reference "$(REFERENCE)" $(ARGS)

bench: dev ## Measure against the peers: make bench SOURCE=english.txt REFERENCE=german.txt
	$(BIN)/python -m benchmarks --source "$(SOURCE)" --reference "$(REFERENCE)" $(ARGS)

bench-against: dev ## Measure against another Octavo: the same files, and OTHER=path/to/bin/octavo
	$(BIN)/python -m benchmarks.against --source "$(SOURCE)" --reference "$(REFERENCE)" \
		--other "$(OTHER)" $(ARGS)

bench-local: dev ## Measure LocalClient against a server. It takes the same files
	$(BIN)/python -m benchmarks.local --source "$(SOURCE)" --reference "$(REFERENCE)" $(ARGS)

profile: dev ## Split each workload's time into its parts. It takes the same files
	$(BIN)/python -m benchmarks.profile --source "$(SOURCE)" --reference "$(REFERENCE)" $(ARGS)

gpu-check: build/typing ## Prove the CUDA path on this machine's GPU, with the packages of PYTHON
	PYTHONPATH=build/typing:tests:$$PYTHONPATH $(PYTHON) -m gpu_check $(ARGS)

gpu-kit: dev ## Pack Octavo for a GPU host with no network, into dist/gpu-kit
	$(BIN)/python -m scripts.gpu_kit $(ARGS)

gpu-trace: dev $(GPU_VENV)/installed ## Count a step's launches, copies and waits, with no GPU
	PYTHONPATH=tests $(BIN)/python -m gpu_trace $(ARGS)

lint: dev build/typing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(PACKAGES:%=-p octavo.%) -p benchmarks -p scripts
	PYTHONPATH=build/typing $(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(call generate_stubs,build/stubs)
	for stub in build/stubs/octavo/proto/v1/*; do cmp $$stub proto/v1/$${stub##*/} || exit; done

format: dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

stubs: dev build/typing ## Regenerate the committed stubs from the .proto files
	$(call generate_stubs,build/typing)

check-ort-api: dev ## Compare our declarations of ONNX Runtime's C API with its own header
	micromamba create -y -q -p $(CURDIR)/build/onnxruntime -c conda-forge --no-deps onnxruntime-cpp
	$(BIN)/python scripts/check_ort_api.py build/onnxruntime/include/onnxruntime/core/session

dev: $(VENV)/dev.installed $(KERNELS)

# Root is needed only if one of them is missing.
browser-and-curl: MISSING = $(strip $(foreach program,curl $(if $(CHROMIUM),,chromium),\
	$(if $(shell command -v $(program)),,$(program))))
browser-and-curl:
	$(if $(MISSING),apt-get update -qq && apt-get install -y -qq --no-install-recommends $(MISSING))

define generate_stubs
	mkdir -p $(1)
	$(BIN)/python -m grpc_tools.protoc -Ioctavo/proto=proto --python_out=$(1) --pyi_out=$(1) \
		--grpc_python_out=$(1) --include_source_info --descriptor_set_out=build/inference.binpb \
		octavo/proto/v1/inference.proto
	$(BIN)/python scripts/generate_options.py build/inference.binpb $(1)/octavo/proto/v1/options.py
endef

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[cpu,$*]'
	touch $@ $(KERNELS)

# The GPU build of ONNX Runtime, without CUDA's libraries. It cannot share an environment.
$(GPU_VENV)/installed: pyproject.toml setup.py | dev
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/pip install --quiet --editable . onnxruntime-gpu 'cuda-bindings>=13,<14'
	touch $@

$(LOWEST_VENV)/installed: pyproject.toml setup.py | dev
	$(PYTHON) -m venv --clear $(LOWEST_VENV)
	$(BIN)/python scripts/lowest_versions.py > $(LOWEST_VENV)/constraints.txt
	$(LOWEST_VENV)/bin/pip install --quiet -c $(LOWEST_VENV)/constraints.txt --editable '.[cpu,dev]'
	touch $@ $(KERNELS)

build/frameworks/installed: tests/frameworks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@

$(KERNELS): $(KERNEL_SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# Debian's Prometheus is only unpacked, since installing it would start it as a service.
$(TOOLS)/installed:
	micromamba create -y -q -p $(TOOLS) -c conda-forge docker-compose etcd grpcurl \
		kubernetes-client kubernetes-helm kubernetes-server 'traefik>=3'
	cd $(TOOLS) && apt-get update -qq && apt-get download -qq prometheus && dpkg -x prometheus_*.deb debian
	ln -sf $(TOOLS)/debian/usr/bin/prom* $(TOOLS)/bin
	touch $@

# Arm's Python and Octavo's dependencies, which pip can fetch for it only as wheels.
$(ARM)/installed: pyproject.toml | dev
	apt-get update -qq
	apt-get install -y -qq --no-install-recommends g++-aarch64-linux-gnu qemu-user
	rm -rf $(ARM)
	micromamba create -y -q -p $(ARM)/python --platform linux-aarch64 -c conda-forge python=3.11
	$(BIN)/pip install --quiet --target $(ARM)/packages --python-version 3.11 --only-binary :all: \
		$(foreach glibc,_2_34 _2_31 _2_28 2014,--platform manylinux$(glibc)_aarch64) '.[cpu]'
	touch $@

build/debian.installed:
	apt-get update -qq
	apt-get install -y -qq --no-install-recommends buildah mmdebstrap iproute2 golang-go \
		protoc-gen-go protoc-gen-go-grpc golang-google-grpc-dev golang-google-protobuf-dev \
		golang-github-golang-protobuf-1-5-dev
	mkdir -p $(@D) && touch $@

$(SANITIZED): $(KERNEL_SOURCES)
	mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -g1 -ffp-contract=off -shared -fPIC -fno-sanitize-recover=all \
		-fsanitize=address,undefined,float-cast-overflow $(filter %.cc,$^) -o $@

# The source under its installed names, for tools that do not follow an editable install.
build/typing: Makefile
	rm -rf $@ && mkdir -p $@/octavo
	for package in $(PACKAGES); do ln -s ../../../$$package $@/octavo/$$package; done
