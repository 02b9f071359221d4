# Builds the wheel and the sdist, and runs the wheel on each supported Python. A version's tag also publishes them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag tilecast-wheel --file tools/wheel.Dockerfile .
      - run: pipx run 'cibuildwheel>=4.4,<5' --output-dir dist
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  test:
    needs: build
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    # These images have no compiler.
    container: python:${{ matrix.python }}-slim-bookworm
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: pip install --only-binary ':all:' ./*.whl
      - run: tilecast demo

  publish:
    needs: test
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Check that the tag is the wheel's version
        run: ls "tilecast-${GITHUB_REF_NAME#v}"-*.whl
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
