# Root's suites run programs as other users, who cannot enter its home.
export BULKHEAD_TOOLS ?= $(if $(filter 0,$(shell id -u)),/var/cache,$(HOME)/.cache)/bulkhead-tools
export PATH := $(BULKHEAD_TOOLS)/bin:$(PATH)
SCRIPTS = $(shell git grep -lE '^\#!/bin/(ba)?sh')
SUITE = cargo test --locked --workspace --test suite -- --ignored

.PHONY: build demo test test-outside test-data test-root test-farm farm lint bench bench-farm

build:
	cargo build --locked --release

demo: build
	cargo run --locked --release --quiet -- demo

test:
	cargo test --locked --workspace

# Against other people's clients and servers.
test-outside:
	tests/outside/install outside
	$(SUITE) ::outside::

# On the public data sets in the folder that BULKHEAD_TEST_DATA names.
test-data:
	tests/outside/install system
	$(SUITE) ::data::

test-root:
	tests/outside/install system
	$(SUITE) ::root::

# As root, on a real board farm in namespaces of its own.
test-farm:
	tests/outside/install farm
	cargo test --locked --workspace --no-run
	tests/farm/run $(SUITE) ::farm::

farm: build
	tests/outside/install farm
	tests/farm/run

lint:
	tests/outside/install lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo deny --log-level error check licenses bans sources
	shellcheck $(SCRIPTS)
	$(BULKHEAD_TOOLS)/python/bin/ruff check --line-length 100 tests
	$(BULKHEAD_TOOLS)/python/bin/ruff format --line-length 100 --check tests
	$(BULKHEAD_TOOLS)/python/bin/mypy --strict tests/outside tests/farm

# ONLY=word runs the parts whose name has that word.
bench:
	tests/outside/install bench
	cargo bench --locked --bench bench -- $(ONLY)

bench-farm:
	tests/outside/install farm fc-mcp
	cargo bench --locked --bench bench --no-run
	tests/farm/run cargo bench --locked --bench bench -- farm
