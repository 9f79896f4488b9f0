# Root's suites run programs as other users, who cannot enter its home.
export BULKHEAD_TOOLS ?= $(if $(filter 0,$(shell id -u)),/var/cache,$(HOME)/.cache)/bulkhead-tools
export PATH := $(BULKHEAD_TOOLS)/bin:$(PATH)
SCRIPTS = $(shell git grep -lE '^\#!/bin/(ba)?sh')
SUITE = cargo test --locked --workspace --test suite -- --ignored

LAB_DESTDIR = $(DESTDIR)
UNITDIR = /usr/lib/systemd/system
ZSHDIR = /usr/share/zsh/site-functions
WORKERS = sqlite faircom rest docs plugin
PACKAGES = $(CURDIR)/target/packages

.PHONY: build install deb rpm demo test test-outside test-data test-root test-farm test-packages \
	test-kernel faults soak soak-owner fuzz farm lint bench bench-farm

# The same executables go into both packages, whichever flags their tools set.
build:
	env -u CFLAGS cargo build --locked --release

# After `make build`. It needs go-md2man.
install:
	install -Dt $(DESTDIR)/usr/bin target/release/bulkhead
	install -Dt $(DESTDIR)/usr/libexec/bulkhead $(WORKERS:%=target/release/bulkhead-%)
	install -Dt $(LAB_DESTDIR)/usr/sbin target/release/bulkhead-lab
	install -d $(DESTDIR)/etc/bulkhead/conf.d $(LAB_DESTDIR)/etc/bulkhead-lab target/manual
	install -m644 -t $(DESTDIR)/etc/bulkhead packaging/bulkhead.toml
	install -Dm644 packaging/bulkhead.logrotate $(DESTDIR)/etc/logrotate.d/bulkhead
	install -Dm644 -t $(DESTDIR)$(UNITDIR) systemd/bulkhead.service systemd/bulkhead.socket
	install -Dm644 -t $(LAB_DESTDIR)$(UNITDIR) systemd/bulkhead-lab.service
	install -Dm644 systemd/bulkhead.sysusers $(DESTDIR)/usr/lib/sysusers.d/bulkhead.conf
	install -Dm644 systemd/bulkhead-lab.sysusers $(LAB_DESTDIR)/usr/lib/sysusers.d/bulkhead-lab.conf
	install -Dm644 systemd/bulkhead.tmpfiles $(DESTDIR)/usr/lib/tmpfiles.d/bulkhead.conf
	install -Dm644 -t $(DESTDIR)/usr/share/doc/bulkhead docs/*
	install -Dm644 -t $(DESTDIR)/usr/share/doc/bulkhead/examples packaging/examples/*
	target/release/bulkhead manual target/manual
	install -Dm644 -t $(DESTDIR)/usr/share/man/man8 target/manual/*.8
	install -Dm644 target/manual/bulkhead.bash $(DESTDIR)/usr/share/bash-completion/completions/bulkhead
	install -Dm644 -t $(DESTDIR)/usr/share/fish/vendor_completions.d target/manual/bulkhead.fish
	install -Dm644 -t $(DESTDIR)$(ZSHDIR) target/manual/_bulkhead
	packaging/manual-page docs/configuration.md $(DESTDIR)/usr bulkhead.toml 5 "Bulkhead's configuration"
	packaging/manual-page docs/lab.md $(LAB_DESTDIR)/usr bulkhead-lab 8 "Bulkhead's worker for lab boards"

# Both write to target/packages.
deb:
	mkdir -p $(PACKAGES)
	dpkg-buildpackage -Ppkg.bulkhead.rustup --rules-target=binary
	dh_clean

rpm:
	rpmbuild -bb --build-in-place --nodeps $(if $(shell rpm -E '%{?_unitdir}'),,--load rpm/fallback.macros) \
		-D '_topdir $(CURDIR)/target/rpm' -D '_rpmdir $(PACKAGES)' rpm/bulkhead.spec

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

# As root, under a real systemd.
test-packages:
	tests/outside/install packages
	$(MAKE) -j1 deb rpm
	tests/packages/run

# As root, on Debian 12's own kernel. CI leaves it out.
test-kernel:
	tests/outside/install packages kernel
	$(MAKE) deb
	tests/packages/kernel

# As root. Every trial under faults, at full length.
faults: test test-root soak soak-owner fuzz

soak:
	BULKHEAD_SOAK_CALLS=1000000 cargo test --locked --release --test suite -- \
		faults::soak sorts_and_medians --include-ignored --test-threads 1 --nocapture

# As root.
soak-owner:
	tests/outside/install system
	BULKHEAD_OWNER_STEPS=5000 cargo test --locked --release --test suite -- \
		sqlite::root::twice --ignored --nocapture

# SECONDS for each target, or for those in ONLY.
fuzz:
	tests/outside/install fuzz
	tests/fuzz/run $(or $(SECONDS),180) $(ONLY)

farm: build
	tests/outside/install farm
	tests/farm/run

lint:
	tests/outside/install lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	cargo deny --log-level error check licenses bans sources
	shellcheck $(SCRIPTS)
	$(BULKHEAD_TOOLS)/python/bin/ruff check --line-length 100 tests
	$(BULKHEAD_TOOLS)/python/bin/ruff format --line-length 100 --check tests
	$(BULKHEAD_TOOLS)/python/bin/mypy --strict tests/outside tests/farm tests/packages

# ONLY=word runs the parts whose name has that word.
bench:
	tests/outside/install bench system
	cargo bench --locked --bench bench -- $(ONLY)

bench-farm:
	tests/outside/install farm fc-mcp
	cargo bench --locked --bench bench --no-run
	tests/farm/run cargo bench --locked --bench bench -- farm
