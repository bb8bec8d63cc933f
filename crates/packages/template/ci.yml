name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  cargo:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo fmt --check
      - run: cargo clippy --all-targets
      - run: cargo test
      - run: cargo package --allow-dirty

  # rpi-ext is not in the registry, so this job runs only once you have said where to get it. Set
  # two variables in the repository's settings, under "Secrets and variables", "Actions":
  # RPI_EXT_GIT to the URL of a repository that you trust, and RPI_EXT_REV to a commit of it.
  rpi-ext:
    if: vars.RPI_EXT_GIT != ''
    runs-on: ubuntu-latest
    env:
      RPI_EXT_GIT: ${{ vars.RPI_EXT_GIT }}
      RPI_EXT_REV: ${{ vars.RPI_EXT_REV }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --git "$RPI_EXT_GIT" --rev "${RPI_EXT_REV:?name a commit}" --locked rpi-ext-cli
      - run: rpi-ext test
      - run: rpi-ext check
