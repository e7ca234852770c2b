name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1-bookworm
      # The tests run PostgreSQL, kubeadm and buildah in user namespaces.
      options: --privileged
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, install-check, bench NODES=10000]
    env:
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup component add rustfmt clippy
      - run: make ${{ matrix.target }}
