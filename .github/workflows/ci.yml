name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { stage: lint, python: "3.13" }
          - { stage: lowest, python: "3.11" }
          - { stage: slow, python: "3.13" }
          - { stage: statistics, python: "3.13" }
          - { stage: resilience, python: "3.13" }
          - { stage: tests, python: "3.13" }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run ${{ matrix.stage }} python
