name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  plugin:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo install rpi-ext-cli --locked
      - run: rpi-ext test
      - run: rpi-ext check
