# Builds the wheel, the npm package and the archive on each processor, and tries them. It publishes nothing.
name: Packages

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Build
        run: SOURCE_DATE_EPOCH=$(git log -1 --format=%ct) make dist
      - name: Try the wheel and the npm package
        working-directory: ${{ runner.temp }}
        run: |
          python3 -m venv venv
          venv/bin/pip install --no-index "$GITHUB_WORKSPACE"/build/dist/*-manylinux_2_34_${{ matrix.arch }}.whl
          venv/bin/python -c 'import cloche; assert cloche.run("6 * 7", engine="wasm").result == 42'
          npm install --prefix . "$GITHUB_WORKSPACE"/build/dist/*.tgz
          test "$(npx cloche run --engine wasm --lang js -c 'console.log(6 * 7)')" = 42
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: cloche-${{ matrix.arch }}
          path: build/dist/*
          if-no-files-found: error
