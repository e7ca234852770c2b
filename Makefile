# Every pinned version. Debian's packages follow the installed release, whose archive keeps only one.
KUBERNETES := 1.34.3
RUN_TOOLS := kubernetes-node=$(KUBERNETES) postgresql=18 openssl=3
TEST_TOOLS := kubernetes-server=$(KUBERNETES) kubernetes-client=$(KUBERNETES) etcd=3.4.16 \
	kubernetes-helm=4.2.0 grpcurl=1.9.3
LINT_TOOLS := shellcheck=0.11.0 cargo-deny=0.19.0 actionlint=1.7.12 ruff=0.16.9 mypy=2.3.0
DEBIAN_TOOLS := prometheus prometheus-alertmanager buildah chromium-headless-shell fonts-dejavu-core
export RATTLER_VERSION := 0.30.0

export PATH := $(CURDIR)/.local/bin:$(PATH)

HOST = $(shell rustc --print host-tuple)
RELEASE = $(or $(CARGO_TARGET_DIR),target)/$(HOST)/release/notafter

.DEFAULT_GOAL := help
.PHONY: help tools run-tools test-tools lint-tools release

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: test-tools lint-tools ## Install every tool into .local/, without root

run-tools:
	@scripts/install-conda run "$(RUN_TOOLS)" kubeadm openssl initdb postgres pg_ctl pg_isready psql pg_dump

test-tools: run-tools
	@scripts/install-conda test "$(TEST_TOOLS)" kube-apiserver kube-controller-manager kube-scheduler \
		kubectl etcd etcdctl helm grpcurl
	@scripts/install-debian $(DEBIAN_TOOLS)

lint-tools:
	@scripts/install-conda lint "$(LINT_TOOLS)" shellcheck cargo-deny actionlint ruff mypy

# The only optimised build. With --target, the flag leaves build scripts and macros alone.
release: ## Build the static, optimised binary
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target $(HOST)
