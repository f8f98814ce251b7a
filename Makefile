# Options reach the shell as variables, never as pasted text. Only ARGS is a piece of a command line.
#   K8S       versions, with commas, or all          TARGET   a target file
#   PROVIDER  auto, kind, embedded or existing       OUT      the folder of reports
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
# The python3 that macOS brings is too old, and a newer one beside it may go by its version's name only.
ifndef PYTHON
PYTHON := $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name $(NEW_ENOUGH) 2>/dev/null && echo $$name && exit; done; echo python3)
endif
VENV ?= .venv
DOCKER ?= docker
PLATFORMS ?= linux/amd64,linux/arm64
# Both make and the shell read a space that has a backslash as part of the path.
ESCAPED_VENV := $(subst $() ,\ ,$(VENV))
ESCAPED_PYTHON := $(shell test -x "$(PYTHON)" && echo "$(subst $() ,\ ,$(PYTHON))" || echo "$(PYTHON)")
BIN := $(ESCAPED_VENV)/bin
READY := $(ESCAPED_VENV)/.installed
DIST := dist
SERVERS := webhook/linstor_scheduler
PLACEHOLDER_IMAGE := registry.example/linstor-scheduler
PINS := $(SERVERS)/requirements.lock \
	$(addprefix e2e/podconform/,common/versions.py tools/cache.py tools/envtest.sha512 cluster/kind/provider.py)

PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
tool = "$$($(BIN)/python -c 'from podconform.tools.cache import tool; print(tool("$(1)"))')"

.PHONY: e2e clear-reports gate check test lint faults bench docs lock install versions cache-key jobs-passed releasable wheel \
	image chart push-image push-chart

e2e: clear-reports $(READY)
	@$(BIN)/podconform run $${K8S:+--k8s "$$K8S"} $${PROVIDER:+--provider "$$PROVIDER"} \
		$${TARGET:+--target "$$TARGET"} $${OUT:+--out "$$OUT"} $(ARGS)

# Before the install, which may fail.
clear-reports:
	@PYTHONPATH=e2e $(ESCAPED_PYTHON) -m podconform.reporting.stale $${OUT:+--out "$$OUT"} $(ARGS) 2>/dev/null || \
		{ report="$${OUT:-reports}/conformance.json"; \
		! grep -Eqs '^  "verdict": "(conformant|not-conformant|incomplete)' "$$report" || rm -f "$$report"; }

# Each --require adds to the others, so the default gives way to one in ARGS.
gate: $(READY)
	@$(if $(findstring --require,$(ARGS)),,K8S="$${K8S:-all}";) \
		$(BIN)/podconform gate "$${OUT:-reports}" $${K8S:+--require "$$K8S"} $${TARGET:+--target "$$TARGET"} $(ARGS)

# These start Python hundreds of times. Without cached bytecode, each start compiles the suite again.
check test faults bench: export PYTHONDONTWRITEBYTECODE :=

check: lint
	$(BIN)/pytest --quiet --numprocesses=auto --dist=worksteal -m 'not cluster and not slow' $(ARGS)

# A file's tests share a control plane, and two workers mean at most two of those. ARGS=-n0 runs one at a time.
test: lint
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder -rfEs $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: $(READY)
	@$(BIN)/python -m podconform_fixtures.faults $(ARGS)

bench: $(READY)
	@$(BIN)/python -m benchmarks $(ARGS)

docs: $(READY)
	checks="$$($(BIN)/podconform list --markdown)" && printf '%s\n' "$$checks" > docs/checks.md
	commands="$$($(BIN)/python tools/commands_page.py)" && printf '%s\n' "$$commands" > docs/commands.md

lock:
	$(LOCK) --extra dev pyproject.toml -o requirements.lock
	$(LOCK) $(SERVERS)/requirements.in -c requirements.lock -o $(SERVERS)/requirements.lock

# Set-up

install: $(READY)

# Debian and Ubuntu leave ensurepip out of their python3. The system's pip, from 22.3 on, can stand in for it.
$(READY): requirements.lock pyproject.toml
	@command -v $(ESCAPED_PYTHON) >/dev/null && $(ESCAPED_PYTHON) $(NEW_ENOUGH) || \
		{ echo "Python 3.11 or newer is needed; name one with PYTHON=" >&2; exit 2; }
	@echo "Installing podconform into $(VENV)"
	@$(ESCAPED_PYTHON) -m venv --without-pip $(ESCAPED_VENV)
	@{ $(BIN)/python -m pip --version || $(BIN)/python -m ensurepip --default-pip || \
		$(ESCAPED_PYTHON) -m pip --python $(BIN)/python install pip; } >/dev/null 2>&1 || \
		{ echo "$(PYTHON) cannot put pip in $(VENV); on Debian or Ubuntu, install python3-venv" >&2; exit 2; }
	@$(PIP_INSTALL) --require-hashes -r requirements.lock
	@$(PIP_INSTALL) --no-deps --no-build-isolation -e .
	@touch $(READY)

# Steps of the workflows

# The kind matrix, as JSON. It needs no set-up.
versions:
	@PYTHONPATH=e2e $(ESCAPED_PYTHON) -c \
		'import json, podconform.common.versions as v; print(json.dumps(list(map(str, v.VERSIONS))))'

# Changes with whatever decides which tools and wheels are downloaded. GitHub's hashFiles cannot see an action's files.
cache-key:
	@{ echo "$$K8S $$PODCONFORM_HELM_VERSION"; cat $(PINS); } | cksum | tr ' ' -

# GitHub counts a skipped required job as a pass, so the gate job always runs and asks this.
jobs-passed:
	@for result in $${RESULTS:-nothing}; do \
		[ "$$result" = success ] || { echo "A job that the gate needs ended in: $$result" >&2; exit 1; }; \
	done

releasable:
	@: "$${REGISTRY:?is not set}" "$${IMAGE_REPOSITORY:?is not set}" "$${CHART_REPOSITORY:?is not set}"
	@[ "$$TAG" = "v$(VERSION)" ] || { echo "The tag is '$$TAG', but pyproject.toml says v$(VERSION)" >&2; exit 1; }

# Packaging

wheel: $(READY)
	$(BIN)/python -m build --wheel --no-isolation --outdir $(DIST)

# A container builder keeps the image to itself without --load, a flag that the legacy builder lacks.
image:
	$(DOCKER) build $$($(DOCKER) build --help 2>&1 | grep -q -e --load && echo --load) \
		--tag "$${IMAGE_REPOSITORY:-$(PLACEHOLDER_IMAGE)}:$(VERSION)" $(SERVERS)

# The packaged chart names the image that is published with it.
chart: $(READY)
	rm -rf $(DIST)/chart $(DIST)/linstor-scheduler-*.tgz && mkdir -p $(DIST) && cp -R $(SERVERS)/chart $(DIST)/chart
	sed "s|$(PLACEHOLDER_IMAGE)|$${IMAGE_REPOSITORY:-$(PLACEHOLDER_IMAGE)}|" $(SERVERS)/chart/values.yaml \
		> $(DIST)/chart/values.yaml
	$(call tool,helm) package $(DIST)/chart --app-version $(VERSION) --destination $(DIST)

# An engine holds one architecture of an image, so both go straight from the builder to the registry.
# With no buildx, PLATFORMS= pushes what `make image` built.
push-image:
ifeq ($(PLATFORMS),)
	$(DOCKER) push "$${IMAGE_REPOSITORY:?is not set}:$(VERSION)"
else
	$(DOCKER) buildx build --platform $(PLATFORMS) --push --tag "$${IMAGE_REPOSITORY:?is not set}:$(VERSION)" $(SERVERS)
endif

push-chart: $(READY)
	$(call tool,helm) push $(DIST)/linstor-scheduler-*.tgz "oci://$${CHART_REPOSITORY:?is not set}"
