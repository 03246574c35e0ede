# A GitHub Actions workflow. Put it in .github/workflows/ of a repository that has a matrix.toml.
# Set Pages to deploy from Actions, and the variable ROCFORGE to what pip should install: git+URL@COMMIT.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency: wheels

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    env:
      ROCFORGE: ${{ vars.ROCFORGE }}
      ROCFORGE_HOME: /mnt/rocforge
    steps:
      - uses: actions/checkout@v4
      - name: Install rocforge
        run: |
          python3 -m venv "$RUNNER_TEMP/rocforge"
          "$RUNNER_TEMP/rocforge/bin/pip" install "$ROCFORGE"
      - name: Build
        # As root, since Ubuntu 24.04 restricts the user namespaces that the Debian root is entered with.
        run: |
          sudo --preserve-env=ROCFORGE_HOME "$RUNNER_TEMP/rocforge/bin/rocforge" matrix matrix.toml --yes
          sudo chown -R "$USER" wheelhouse
      - uses: actions/upload-pages-artifact@v3
        with:
          path: wheelhouse/simple

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: github-pages
    permissions:
      pages: write
      id-token: write
    steps:
      - uses: actions/deploy-pages@v4
