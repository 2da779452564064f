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
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # pip cannot install from a shallow clone.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run

  versions:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: lower bounds
            python: "3.11"
            pins: >-
              equinox==0.13.8 jax==0.10.0 jaxtyping==0.3.0 matplotlib==3.8.4 narwhals==2.0.0
              numpy==2.0.0 optax==0.2.8 scikit-learn==1.6.0 scipy==1.14.0 threadpoolctl==3.5.0
              tqdm==4.66.0
            tests: test test-slow
          - name: newest
            python: "3.13"
            pins: ""
            tests: test test-slow
          - name: as on Colab
            python: "3.13"
            pins: >-
              jax==0.11.1 numpy==2.1.3 optax==0.2.8 pandas==2.2.3 scikit-learn==1.6.1 scipy==1.16.3
            tests: test
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: echo "${{ matrix.pins }}" | tr ' ' '\n' > "$RUNNER_TEMP/pins.txt"
      - run: PIP_CONSTRAINT="$RUNNER_TEMP/pins.txt" make ${{ matrix.tests }}
