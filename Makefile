PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PADDLE := .local/paddle
TORCH := .local/torch
PEERS := .local/peers
SERVICES := .local/services
EMULATORS := $(SERVICES)/emulators
GCS_EMULATOR := .venv/gcs-emulator
SEED := $(shell date +%s)

# These targets install Airflow, and Airflow 3.4.1 installs only on these releases of Python.
CHECK_PYTHON := import sys; found = sys.version_info[:2]; sys.exit(0 if (3, 11) <= found <= (3, 14) else "This is Python %d.%d. Airflow 3.4.1 needs Python 3.11 to 3.14. Try: make PYTHON=python3.12" % found)

export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo ui up down test test-install test-services test-torch soak fuzz bench bench-shapes bench-interfaces lint format paddle torch services requirements

demo: $(READY)  ## Run three DAGs on their samples, and look a vector up
	@$(BIN)/python scripts/demo.py

ui: $(READY)  ## Start Airflow's scheduler and UI for the checkout, on loopback. Choose a port with: make ui PORT=8081
	@exec $(BIN)/python -m scripts.ui $(if $(PORT),--port $(PORT)) $(if $(UI_HOME),--home $(UI_HOME))

up: .env  ## Start Airflow on Celery workers with an S3 store, in Docker. Choose their number with: make up WORKERS=4
	docker compose build prepare
	docker compose up --detach --wait
	@echo "Log in at http://$$(docker compose port api-server 8080) as admin, with the ADMIN_PASSWORD in .env"

down:  ## Stop what make up started. Its data stays
	docker compose --profile serve down

test: $(READY)  ## Run the tests that need no server
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal \
		-m "not install and not services and not soak and not torch"

test-install: $(READY)  ## Install the package from a wheel and from git, with and without Airflow, and use it
	$(BIN)/pytest -m install

test-services: $(READY) services  ## Test against real PostgreSQL, Redis, S3, the other clouds' emulators, Celery workers and a browser
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m services

test-torch: $(READY) torch  ## Feed PyTorch, run the example trainers, and compare with a model from Hugging Face
	$(TORCH)/bin/python -m pytest -m torch tests/album tests/loading

soak: $(READY)  ## Count the false alarms in a whole simulated year of click logs and of graphs
	$(BIN)/pytest --numprocesses 2 -m soak

fuzz: $(READY)  ## Mangle every kind of input, with bounds checks on. Repeat a run with: make fuzz SEED=7
	@echo "The seed is $(SEED)"
	FUZZ_ROUNDS=1000 FUZZ_SEED=$(SEED) $(BIN)/pytest --numprocesses auto tests/test_fuzz.py

bench: $(READY) $(PEERS)/.ready $(SERVICES)/.ready torch  ## Time each job beside its peers. Choose with: make bench ONLY="graph slots"
	$(BIN)/python -m benchmarks $(ONLY)

bench-shapes: $(READY) $(PEERS)/.ready services  ## Time inputs of other shapes, and S3
	$(BIN)/python -m benchmarks shape

bench-interfaces: $(READY)  ## Time each job as a function, an operator and a command, its first run, and the DAG files
	$(BIN)/python -m benchmarks.interfaces

lint: $(READY)  ## Check the style, the types and the layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)  ## Fix what ruff can, and format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

paddle: $(PADDLE)/.ready  ## Install Paddle apart, so that the tests also read MultiSlot files with its own feed

torch: $(TORCH)/.ready  ## Install PyTorch and the libraries that use it apart, for make test-torch

services: $(SERVICES)/.ready $(EMULATORS)/.ready $(GCS_EMULATOR)/.ready  ## Install the servers that make test-services starts, with micromamba

requirements: $(READY)  ## Pin the newest versions that pyproject.toml allows
	$(BIN)/uv pip compile pyproject.toml --extra airflow --extra azure --extra gcs --extra neighbours \
		--extra serve --extra sql \
		--group dev --universal --python-version 3.11 --upgrade --no-header --no-annotate --quiet --output-file requirements.txt

$(READY): pyproject.toml requirements.txt
	@$(PYTHON) -c '$(CHECK_PYTHON)'
	@echo "Installing into .venv. This takes a minute or two, once."
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt --editable .
	@touch $@

$(PADDLE)/.ready:
	$(PYTHON) -m venv $(PADDLE)
	$(PADDLE)/bin/python -m pip install --quiet paddlepaddle==3.3.1 setuptools
	@touch $@

# Its Python finds feedmill and all else in .venv, after its own packages. TorchRec alone would bring a GPU build.
$(TORCH)/.ready: | $(READY)
	$(PYTHON) -m venv $(TORCH)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(TORCH)/bin/python -c 'import site; print(site.getsitepackages()[0])')/feedmill.pth"
	$(TORCH)/bin/python -m pip install --quiet torch==2.13.0 transformers==5.27.1 torchdata==0.11.0 \
		tensordict==0.17.2 torchmetrics==1.0.3 pyre-extensions==0.0.32
	$(TORCH)/bin/python -m pip install --quiet --no-deps torchrec==1.8.0 fbgemm-gpu-cpu==1.8.0
	@touch $@

# litdata asks for torchvision, which it does not need here.
$(PEERS)/.ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $< setuptools
	$(PEERS)/bin/python -m pip install --quiet --no-deps litdata==0.2.78
	@touch $@

$(SERVICES)/.ready:
	micromamba create --yes --quiet --prefix $(abspath $(SERVICES)) --override-channels --channel conda-forge \
		postgresql=18 redis-server=8 seaweedfs=4 docker-compose
	@touch $@

# Azurite needs Node.js 22, and cloudbox Python 3.14.
$(EMULATORS)/.ready: | $(SERVICES)/.ready
	micromamba create --yes --quiet --prefix $(abspath $(EMULATORS)) --override-channels --channel conda-forge \
		nodejs=22 python=3.14 fastapi-core uvicorn python-multipart
	PATH="$(abspath $(EMULATORS))/bin:$$PATH" npm install --global --prefix $(abspath $(EMULATORS)) \
		--ignore-scripts --no-audit --no-fund --loglevel=error azurite@3.37.0
	@touch $@

# It is pure Python, and lies outside .venv's import path. Its storage part needs only the packages above.
$(GCS_EMULATOR)/.ready: | $(READY)
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --ignore-requires-python --target $(GCS_EMULATOR) \
		cloudbox==0.2.3
	@touch $@

.env:
	$(PYTHON) scripts/write_secrets.py $@
