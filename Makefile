# Every pinned version. Debian's packages follow the installed release, whose archive keeps only one.
KUBERNETES := 1.34.3
RUN_TOOLS := kubernetes-node=$(KUBERNETES) postgresql=18 openssl=3.6
TEST_TOOLS := kubernetes-server=$(KUBERNETES) kubernetes-client=$(KUBERNETES) etcd=3.4.16 \
	kubernetes-helm=4.2.0 grpcurl=1.9.3
CLUSTER_TOOLS := coredns=1.8.4
LINT_TOOLS := shellcheck=0.11.0 cargo-deny=0.19.0 actionlint=1.7.12 ruff=0.16.9 mypy=2.3.0
DEBIAN_TOOLS := prometheus prometheus-alertmanager buildah chromium-headless-shell fonts-dejavu-core
export RATTLER_VERSION := 0.30.0

export PATH := $(CURDIR)/.local/bin:$(PATH)

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
HOST = $(shell rustc --print host-tuple)
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
RELEASE = $(TARGET_DIR)/$(HOST)/release
# Packed relocations make the agent smaller. A static binary can apply them from glibc 2.36 on.
GLIBC_MINOR = $(shell getconf GNU_LIBC_VERSION | cut -d . -f 2)
PACKED = $(shell [ "$(GLIBC_MINOR)" -ge 36 ] && echo '-C link-arg=-zpack-relative-relocs')
# The only optimised build. With --target, the flag leaves build scripts and macros alone.
STATIC = RUSTFLAGS='-C target-feature=+crt-static $(PACKED)' cargo $(1) --locked --target $(HOST)
# Most of a test's time is waiting, but each may run a whole control plane.
TEST := cargo test --locked
THREADS := --test-threads 3

RELEASED ?= 183d99b
IMAGE ?= notafter:$(VERSION)
NODES ?= 100000
CLUSTER ?= cp-1 cp-2 cp-3 worker
BINARIES ?= $(RELEASE)
ROUNDS ?= 60
FUZZ_SECONDS ?= 120

.DEFAULT_GOAL := help
.PHONY: help run test test-cluster test-upgrade chart-check acceptance soak bench fuzz lint queries release \
	image dist install-check tools run-tools test-tools lint-tools cluster-tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: run-tools ## Start a controller with a sample fleet
	cargo build --locked --bins
	@scripts/run-sample "$(TARGET_DIR)/debug/notafter"

test: test-tools ## Run every test, chart-check and acceptance among them
	$(TEST) --no-fail-fast -- $(THREADS)

test-cluster: cluster-tools $(if $(filter file,$(origin BINARIES)),release) ## As root, test on a kubeadm cluster of the nodes CLUSTER
	NOTAFTER_BINARY="$(abspath $(BINARIES))/notafter" $(TEST) --test cluster \
		--config 'target.$(HOST).runner = ["$(CURDIR)/scripts/cluster/sandbox"]' -- $(CLUSTER)

test-upgrade: test-tools ## Run replicas and agents of the commit RELEASED beside new ones
	rm -rf "$(TARGET_DIR)/released" && mkdir -p "$(TARGET_DIR)/released"
	git archive $(RELEASED) | tar -xC "$(TARGET_DIR)/released"
	cargo install --locked --debug --path "$(TARGET_DIR)/released" --root "$(TARGET_DIR)/released" \
		--target-dir "$(TARGET_DIR)/released/target"
	NOTAFTER_RELEASED="$(TARGET_DIR)/released/bin/notafter" $(TEST) --test upgrade

chart-check: test-tools ## Test the charts and the alert rules
	$(TEST) --test e2e -- $(THREADS) charts:: alerts::

acceptance: test-tools ## Follow each kind of problem to a delivered notification
	$(TEST) --test e2e -- acceptance::

soak: test-tools ## Run the fault test for ROUNDS rounds, with a new seed unless FAULT_SEED is set
	FAULT_ROUNDS=$(ROUNDS) FAULT_SEED=$${FAULT_SEED:-$$(date +%s)} $(TEST) --test e2e -- --nocapture faults::

bench: test-tools ## Measure the release binaries with NODES nodes; ONLY="fleet node ..." picks parts
	NODES=$(NODES) $(call STATIC,bench) --bench load -- $(ONLY)

fuzz: ## Fuzz the readers of certificates and kubeconfigs; needs nightly Rust and cargo-fuzz
	for target in $$(cargo +nightly fuzz list); do \
		mkdir -p fuzz/corpus/$$target && \
		cargo +nightly fuzz run --sanitizer none --codegen-units 16 --target-dir "$(TARGET_DIR)/fuzz" $$target fuzz/corpus/$$target fuzz/seeds -- \
			-max_total_time=$(FUZZ_SECONDS) -timeout=5 -dict=fuzz/words.dict || exit; \
	done

lint: lint-tools ## Run rustfmt, clippy, shellcheck, ruff, mypy, actionlint and cargo-deny
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test cluster --test upgrade -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --no-default-features --target-dir "$(TARGET_DIR)" -- -D warnings
	shellcheck -x $$(grep -rlE '^#!/usr/bin/env bash|^# shellcheck shell=' .ci scripts docs/examples fixtures)
	ruff check --no-cache scripts
	ruff format --no-cache --check --line-length 100 scripts
	mypy --strict --ignore-missing-imports --cache-dir .local/mypy scripts
	actionlint .github/workflows/*.yaml
	cargo-deny --log-level error check licenses sources bans

queries: run-tools ## Check the SQL against the migrations, and rewrite .sqlx/
	scripts/check-queries

release: ## Build the static, optimised notafter and notafter-agent
	$(call STATIC,build) --release --bins

image: release ## Build the image IMAGE, with buildah, podman or docker
	scripts/build-image "$(RELEASE)" "$(IMAGE)"

dist: release test-tools ## Put a static tarball and both charts in dist/
	rm -rf dist && mkdir dist
	"$(RELEASE)/notafter" man --dir dist/man/man1
	tar -czf dist/notafter-$(VERSION)-$(HOST).tar.gz --owner 0 --group 0 -C "$(RELEASE)" notafter notafter-agent \
		-C "$(CURDIR)" LICENSE README.md -C "$(CURDIR)/packaging" notafter-agent.service -C "$(CURDIR)/dist" man
	rm -r dist/man
	helm package --destination dist chart/controller chart/agent
	cd dist && sha256sum ./*gz >SHA256SUMS

install-check: dist ## Install in every supported way, the image too, and run each result
	scripts/check-installs "$(TARGET_DIR)"

tools: test-tools lint-tools ## Install every tool into .local/, without root

run-tools:
	@scripts/install-conda run "$(RUN_TOOLS)" kubeadm openssl initdb postgres pg_ctl pg_isready psql pg_dump pg_basebackup

test-tools: run-tools
	@scripts/install-conda test "$(TEST_TOOLS)" kube-apiserver kube-controller-manager kube-scheduler \
		kubectl etcd etcdctl helm grpcurl
	@scripts/install-debian $(DEBIAN_TOOLS)

cluster-tools: test-tools
	@scripts/install-conda cluster "$(CLUSTER_TOOLS)" coredns
	@scripts/cluster/build $(KUBERNETES)

lint-tools:
	@scripts/install-conda lint "$(LINT_TOOLS)" shellcheck cargo-deny actionlint ruff mypy
