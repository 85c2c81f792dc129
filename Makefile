# Needs Python 3.11 or newer. uv goes into .tools, and the locked dependencies into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --frozen --python $(PYTHON)

.PHONY: install demo test lint

install: $(UV)
	$(UV) sync --frozen --python $(PYTHON)

demo: $(UV)
	$(RUN) python run.py train --config=lamal_demo --workdir=runs/demo

test: $(UV)
	$(RUN) pytest -n 2

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
