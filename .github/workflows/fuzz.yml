name: Fuzz

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - target: cpu
          - target: vulkan
          - target: cuda
            driver: .venv/bin/python -m tests.gpus.standin
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - if: matrix.target == 'vulkan'
        run: |
          sudo apt-get update --quiet
          sudo apt-get install --yes --quiet --no-install-recommends libvulkan1 mesa-vulkan-drivers
      - run: make install
      # Each run takes 10,000 seeds of its own, and a rerun takes the same ones.
      - run: >-
          ${{ matrix.driver }} .venv/bin/python -m tools.fuzz --target ${{ matrix.target }}
          --seed $((GITHUB_RUN_NUMBER * 10000)) --count 10000 --minutes 45
      - if: failure() || cancelled()
        uses: actions/upload-artifact@v4
        with:
          name: fuzz-${{ matrix.target }}
          path: build/fuzz
