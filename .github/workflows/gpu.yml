# ci/gpu on a self-hosted runner that has an NVIDIA GPU and the packages listed in docs/gpu.md.
# It does not run for pull requests, which would let anyone run code on that machine.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency: gpu # Two jobs on one GPU would spoil each other's timings.

jobs:
  test:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 10
    env:
      CONFORMANCE: ${{ vars.CONFORMANCE_FOLDER }}
    steps:
      - uses: actions/checkout@v4
      - run: ci/gpu ${CONFORMANCE:+--conformance "$CONFORMANCE"}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-results
          path: build/gpu
