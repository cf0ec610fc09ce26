name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]
  pull_request:
    paths: [setup.py, MANIFEST.in, .github/workflows/wheels.yml]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: x86_64 }
          - { runner: ubuntu-24.04-arm, architecture: aarch64 }
          - { runner: ubuntu-24.04-arm, architecture: armv7l }
          - { runner: macos-15, architecture: arm64 }
          - { runner: macos-15-intel, architecture: x86_64 }
          - { runner: windows-2025, architecture: AMD64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # pyproject.toml has the Python versions and the test.
      - uses: pypa/cibuildwheel@v4.4.0
        env:
          CIBW_ARCHS: ${{ matrix.architecture }}
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.runner }}-${{ matrix.architecture }}
          path: wheelhouse/*.whl
          if-no-files-found: error
