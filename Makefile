# Needs only Python 3.11+, make and git. Where uv is absent, a private copy goes in .uv/.
UV := $(or $(shell command -v uv),.uv/bin/uv)
RUN := $(UV) run --quiet --all-extras

.PHONY: install demo test lint bench

install: $(UV)
	$(UV) sync --all-extras

demo: install
	$(RUN) python examples/demo/run.py $(MODEL)

test: install
	$(RUN) pytest -n auto

lint: install
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

bench: install
	$(RUN) python benchmarks/run.py $(ONLY)

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet 'uv>=0.8,<1'
