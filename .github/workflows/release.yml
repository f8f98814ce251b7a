name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  # Runs beside the matrix, so that a wrong tag or a missing setting shows at once.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make releasable
        env:
          TAG: ${{ github.ref_name }}
          REGISTRY: ${{ vars.REGISTRY }}
          IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
          CHART_REPOSITORY: ${{ vars.CHART_REPOSITORY }}
      # No cache: what is published is built from the commit and the lock alone.
      - run: make wheel
      - uses: actions/upload-artifact@v7
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error
          overwrite: true

  publish-image-and-chart:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    environment: release
    permissions:
      contents: read
      packages: write
    env:
      IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
      CHART_REPOSITORY: ${{ vars.CHART_REPOSITORY }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v4
        with:
          platforms: arm64
          cache-image: false
      - uses: docker/setup-buildx-action@v4
        with:
          cache-binary: false
      - run: make chart
      # Helm reads Docker's credentials too.
      - uses: docker/login-action@v4
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - run: make push-image push-chart

  # Last, since a package index never takes a version back.
  publish-wheel:
    needs: [ci, build, publish-image-and-chart]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: wheel
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
