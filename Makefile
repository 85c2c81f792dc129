# uv goes into .tools, under any Python. It then finds or downloads the Python of .python-version, and
# puts the locked dependencies into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --frozen

.PHONY: install demo test test-all lint

install: $(UV)
	$(UV) sync --frozen

demo: $(UV)
	$(RUN) python run.py train --config=lamal_demo --workdir=runs/demo

test: $(UV)
	$(RUN) pytest -n 2 --dist worksteal -m 'not slow'

test-all: $(UV)
	$(RUN) pytest -n 2 --dist worksteal

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

# From outside the checkout, where pyenv's python3 would insist on having .python-version's.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv
