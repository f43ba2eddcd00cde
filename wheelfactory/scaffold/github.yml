# Builds the wheels of wheelfactory.toml that the index lacks, and publishes them.
# A pull request builds and verifies, and publishes nothing.
#
# Repository variables, for an index on Google Cloud:
#   WORKLOAD_IDENTITY_PROVIDER  projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME
#   READER_SERVICE_ACCOUNT      may read the index
#   PUBLISHER_SERVICE_ACCOUNT   may write to it; grant it to the environment `publish` alone
# For any other index, the secrets INDEX_USERNAME and INDEX_PASSWORD.
name: wheels

on:
  push:
    branches: ["__BRANCH__"]
  pull_request:
  workflow_dispatch:
  # BUMP
  schedule:
    - cron: "17 3 * * *"
  # END

permissions:
  contents: read

concurrency:
  group: wheels-${{ github.ref }}-${{ github.event_name == 'schedule' }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  REQUIREMENT: __REQUIREMENT__
  WHEELFACTORY_CACHE_DIR: /tmp/wheelfactory
  # What takes long to make again. Toolchains and environments are quicker to download.
  KEPT: |
    /tmp/wheelfactory/objects
    /tmp/wheelfactory/costs
    /tmp/wheelfactory/git
    /tmp/wheelfactory/sdists

jobs:
  plan:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      count: ${{ steps.plan.outputs.count }}
    env:
      FROM_FORK: ${{ github.event.pull_request.head.repo.fork || false }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install wheelfactory
        run: pipx install "${REQUIREMENT:?set the repository variable WHEELFACTORY_REQUIREMENT}"
      - uses: google-github-actions/auth@v2
        if: vars.WORKLOAD_IDENTITY_PROVIDER != '' && env.FROM_FORK != 'true'
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.READER_SERVICE_ACCOUNT }}
      - name: Plan
        id: plan
        env:
          TWINE_USERNAME: ${{ secrets.INDEX_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.INDEX_PASSWORD }}
        run: |
          # A fork has no login, so it plans as if the index were empty.
          if [ "$FROM_FORK" = true ]; then export WHEELFACTORY_TO="$RUNNER_TEMP/no-index"; fi
          matrix=$(wheelfactory plan --format github | jq --compact-output .)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
          echo "count=$(jq '.include | length' <<< "$matrix")" >> "$GITHUB_OUTPUT"

  # Building and verifying run the packages' code, so this job holds no credential.
  build:
    needs: plan
    if: needs.plan.outputs.count != '0'
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install wheelfactory
        run: pipx install "$REQUIREMENT"
      - name: Name the cache
        id: cache
        env:
          NAME: ${{ matrix.name }}
        run: echo "key=wheels-$(sha256sum <<< "$NAME" | cut -c 1-16)-" >> "$GITHUB_OUTPUT"
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.KEPT }}
          key: ${{ steps.cache.outputs.key }}${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ steps.cache.outputs.key }}
      - name: Build and verify
        timeout-minutes: 330 # Less than the job has, so that the cache is saved and a rerun carries on.
        env:
          ARGS: ${{ toJSON(matrix.args) }}
          WHEELFACTORY_TO: ${{ runner.temp }}/no-index
        run: |
          mapfile -d '' words < <(jq --join-output '.[] + "\u0000"' <<< "$ARGS")
          exec wheelfactory build "${words[@]}" --out wheelhouse
      - uses: actions/cache/save@v4
        if: always() && steps.cache.outputs.key != ''
        with:
          path: ${{ env.KEPT }}
          key: ${{ steps.cache.outputs.key }}${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: wheels-${{ strategy.job-index }}
          path: wheelhouse
          compression-level: 0
          overwrite: true

  # It runs when some builds failed too: what is in a wheelhouse has passed.
  publish:
    needs: build
    if: >-
      !cancelled() && needs.build.result != 'skipped'
      && github.event_name != 'pull_request' && github.ref_name == '__BRANCH__'
    runs-on: ubuntu-latest
    environment: publish
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install wheelfactory
        run: pipx install "$REQUIREMENT"
      - uses: actions/download-artifact@v4
        with:
          pattern: wheels-*
          path: wheelhouse
          merge-multiple: true
      - uses: google-github-actions/auth@v2
        if: vars.WORKLOAD_IDENTITY_PROVIDER != ''
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.PUBLISHER_SERVICE_ACCOUNT }}
      - name: Publish
        env:
          TWINE_USERNAME: ${{ secrets.INDEX_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.INDEX_PASSWORD }}
        run: wheelfactory publish wheelhouse
  # BUMP

  # The trial runs upstream's newest code, so another job does the pushing.
  bump:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 360
    outputs:
      moved: ${{ steps.trial.outputs.moved }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install wheelfactory
        run: pipx install "${REQUIREMENT:?set the repository variable WHEELFACTORY_REQUIREMENT}"
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.KEPT }}
          key: trial-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: trial-
      - name: Trial bump
        id: trial
        timeout-minutes: 330
        env:
          WHEELFACTORY_TO: ${{ runner.temp }}/no-index
        run: |
          wheelfactory bump --trial | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
          if [ "$(git rev-parse HEAD)" != "$GITHUB_SHA" ]; then
            git bundle create "$RUNNER_TEMP/bump.bundle" "$GITHUB_SHA..HEAD"
            echo "moved=true" >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ${{ env.KEPT }}
          key: trial-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: steps.trial.outputs.moved == 'true'
        with:
          name: bump
          path: ${{ runner.temp }}/bump.bundle
          overwrite: true

  advance:
    needs: bump
    if: needs.bump.outputs.moved == 'true'
    runs-on: ubuntu-latest
    permissions:
      contents: write
      actions: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: bump
          path: ${{ runner.temp }}
      - name: Push the pins
        run: |
          git fetch "$RUNNER_TEMP/bump.bundle" HEAD
          git push origin "FETCH_HEAD:$GITHUB_REF"
      # A push with the workflow's own token starts no run.
      - name: Build and publish them
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh workflow run wheels.yml --ref "$GITHUB_REF_NAME"
  # END
