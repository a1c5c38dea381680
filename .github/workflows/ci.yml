name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install --profile minimal --component clippy,rustfmt "$RUSTUP_TOOLCHAIN"
      - run: cargo install --locked cargo-deny@0.19.0
      - run: make lint licenses

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { kubernetes: 1.34.3, target: test }
          - { kubernetes: 1.34.3, target: parity }
          - { kubernetes: 1.34.3, target: e2e-kind }
          - { kubernetes: 1.33.4, target: test }
          - { kubernetes: 1.32.3, target: test }
    env:
      KCM_KUBERNETES_VERSION: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - run: make ${{ matrix.target }}
