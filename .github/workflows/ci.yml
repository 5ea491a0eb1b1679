name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: bash .ci/run

  # The ends of the ranges in pyproject.toml. The other versions are the pinned ones.
  versions:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", torch: "2.11"}
          - {python: "3.14", torch: "2.14"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: |
          grep --invert-match '^torch==' constraints.txt > "$RUNNER_TEMP/constraints.txt"
          python -m pip install --constraint "$RUNNER_TEMP/constraints.txt" \
            --editable '.[dev]' 'torch==${{ matrix.torch }}.*'
      - run: python -m pytest -n auto --dist worksteal -m 'not slow'

  # These have never been run. Much of the suite needs Linux, so they take a part of it.
  systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: The slim runtime imports
        run: |
          python -m pip install --constraint constraints.txt iree-base-runtime
          python -m pip install --no-deps .
          python -I -c 'import pyxc, pyxc.runtime.modules.module'
      - run: python -m pip install --constraint constraints.txt --editable '.[dev]'
      - run: python -m pytest tests/test_portability.py tests/capture/ops/test_sparse.py
