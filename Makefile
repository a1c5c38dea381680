# `make help` lists the targets. ARGS is passed on to the tests or the benchmark.

# Scenarios mostly wait, so more of them run at once than there are cores.
export RUST_TEST_THREADS ?= 6
with_binaries = assets=$$(e2e/get-binaries.sh .local) && KUBEBUILDER_ASSETS=$$assets
too_new = $(shell awk -v have='$(KCM_KUBERNETES_VERSION)' '/^1/ && have != "" && have "" < $$1 "" { print "--skip", $$2 }' e2e/newer-features.txt)
IMAGE ?= localhost/kcm:0.1.0
NODE_IMAGE ?= kindest/node:v1.34.3

.PHONY: help demo cluster image test parity fuzz e2e-kind e2e-kind-offline soak bench lint licenses debug-build release-build

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-17s %s\n", $$1, $$2 }' Makefile

demo: debug-build ## Show a ReplicationController scaling and healing on a local cluster
	@$(with_binaries) target/debug/examples/demo

cluster: debug-build ## Run a local cluster with kcm until Ctrl-C
	@$(with_binaries) target/debug/examples/demo --keep

image: release-build ## Make the container image IMAGE, and save it as target/image/kcm.tar
	deploy/image.sh target/release/kcm $(IMAGE) target/image/kcm.tar

test: debug-build ## Run unit tests and scenarios
	$(with_binaries) cargo test --locked --workspace --no-fail-fast -- $(too_new) $(ARGS)

parity: debug-build ## Run the shared scenarios against kube-controller-manager
	$(with_binaries) KCM_E2E_PROGRAM=upstream cargo test --locked --workspace --test scenarios -- parity:: $(too_new) $(if $(HOURLY),,--skip within_the_hour) $(ARGS)

fuzz: ## Fuzz the list and watch framing with a new seed
	PROPTEST_CASES=300000 PROPTEST_RNG_SEED=$$(date +%s) cargo test --locked --workspace --lib framing::fuzz

e2e-kind: image debug-build ## Run real containers in a kind cluster whose controller manager is kcm
	$(with_binaries) target/debug/examples/kind --node-image $(NODE_IMAGE) $(ARGS)

e2e-kind-offline: ## The same without an image registry, on a node image assembled from packages
	e2e/kind/node-image.sh "$$(e2e/get-binaries.sh .local)" localhost/kcm-e2e-node:1
	PATH=$(CURDIR)/e2e/kind/bin:$$PATH $(MAKE) e2e-kind NODE_IMAGE=localhost/kcm-e2e-node:1 ARGS="--additions e2e/kind/assembled.yaml $(ARGS)"

soak: release-build ## Run two instances under churn and faults for 20 minutes
	$(with_binaries) cargo run --locked --release -p kcm-e2e --example soak -- $(ARGS)

bench: release-build ## Compare kcm with kube-controller-manager and rewrite the figures in docs/performance.md
	$(with_binaries) cargo bench --locked -p kcm-e2e --bench compare -- $(ARGS)

lint: ## Check formatting and clippy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

licenses: ## Check the licences of all dependencies, with cargo-deny
	cargo deny --locked --workspace check licenses

debug-build:
	cargo build --locked --workspace --bins --examples

release-build:
	cargo build --locked --release
