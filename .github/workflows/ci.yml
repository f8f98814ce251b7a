name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache: test
      - run: make test

  versions:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      kind: ${{ steps.table.outputs.kind }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: table
        run: |
          kind="$(make versions)"
          echo "kind=$kind" >> "$GITHUB_OUTPUT"

  kind:
    needs: versions
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        k8s: ${{ fromJSON(needs.versions.outputs.kind) }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache: kind-${{ matrix.k8s }}
      - run: make e2e PROVIDER=kind
        env:
          K8S: ${{ matrix.k8s }}
      - if: always() && hashFiles('reports/summary.md') != ''
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: kind-${{ matrix.k8s }}
          path: reports
          if-no-files-found: error
          overwrite: true

  # The one job to require in branch protection.
  gate:
    needs: [test, versions, kind]
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache: gate
      - uses: actions/download-artifact@v8
        with:
          pattern: kind-*
          path: reports
      - run: make gate
      - if: always()
        run: make jobs-passed
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
