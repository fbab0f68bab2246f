PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test chaos bench lint check-install translations

# Pass flags to `serve` as in: make run ARGS="--port 8080"
run: .venv/.runtime
	@exec $(BIN)/python manage.py serve --demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# Takes minutes. Pass flags as in: make chaos ARGS="--database sqlite --seed 2"
chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

# Takes about 40 minutes on a quiet machine. ARGS=--quick takes under ten minutes; ARGS=--all adds the long measures.
# For a part: make bench ARGS="--database sqlite --only bulk event"
bench: .venv/.dev .venv/peer/.ready
	$(BIN)/python -m tests.benchmarks --peer .venv/peer/bin/python $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run --settings tests.settings

check-install: | $(BIN)/python
	$(BIN)/python -m tools.check_install $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Sluice needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet -r requirements.txt
	@touch $@

.venv/.dev: requirements-dev.txt .venv/.runtime
	$(BIN)/pip install --quiet -r requirements-dev.txt
	@touch $@

.venv/peer/.ready: tests/benchmarks/peer-requirements.txt | $(BIN)/python
	$(PYTHON) -m venv .venv/peer
	.venv/peer/bin/pip install --quiet -r $<
	@touch $@

docs/kinds.md: FORCE .venv/.runtime
	$(BIN)/python manage.py list_kinds --settings tests.settings > $@

FORCE:

translations: .venv/.runtime
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/python -m tools.translations
