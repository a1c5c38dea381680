# `make help` lists the targets. ARGS is passed on to the tests or the benchmark.

# Scenarios mostly wait, so more of them run at once than there are cores.
export RUST_TEST_THREADS ?= 6
with_binaries = assets=$$(e2e/get-binaries.sh .local) && KUBEBUILDER_ASSETS=$$assets

.PHONY: help demo cluster test parity fuzz bench lint debug-build

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

demo: debug-build ## Show a ReplicationController scaling and healing on a local cluster
	@$(with_binaries) target/debug/examples/demo

cluster: debug-build ## Run a local cluster with kcm until Ctrl-C
	@$(with_binaries) target/debug/examples/demo --keep

test: debug-build ## Run unit tests and scenarios
	$(with_binaries) cargo test --locked --workspace --no-fail-fast -- $(ARGS)

parity: debug-build ## Run the shared scenarios against kube-controller-manager
	$(with_binaries) KCM_E2E_PROGRAM=upstream cargo test --locked --workspace --test scenarios -- parity:: $(if $(HOURLY),,--skip within_the_hour) $(ARGS)

fuzz: ## Fuzz the list and watch framing with a new seed
	PROPTEST_CASES=300000 PROPTEST_RNG_SEED=$$(date +%s) cargo test --locked --workspace --lib framing::fuzz

bench: ## Compare kcm with kube-controller-manager and rewrite the figures in docs/performance.md
	cargo build --locked --release
	$(with_binaries) cargo bench --locked -p kcm-e2e --bench compare -- $(ARGS)

lint: ## Check formatting and clippy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

debug-build:
	cargo build --locked --workspace --bins --examples
