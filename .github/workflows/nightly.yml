name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      reset:
        description: Gate without the baseline, to accept a removed case or a changed known difference
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

defaults:
  run:
    shell: bash

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    permissions:
      actions: read
      contents: read
    outputs:
      page: ${{ steps.page.outcome }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: python -m pip install tox

      - name: Fetch the last baseline and the runs for the trend
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ github.event.repository.default_branch || github.ref_name }}
          RESET: ${{ inputs.reset }}
        run: |
          # fetch ARTIFACT COUNT OPTION: download the newest ones, and note a gate argument for each.
          # A fork's pull request can upload under any name, so only this repository's branch counts.
          fetch() {
            gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=$1&per_page=100" --jq "
              [.artifacts[] | select(.expired | not) | select(.workflow_run
                | .head_branch == env.BRANCH and .head_repository_id == .repository_id)]
              | sort_by(.created_at) | .[-$2:][].workflow_run.id" | uniq |
              while read -r run; do
                gh run download "$run" --name "$1" --dir "$RUNNER_TEMP/$1/$run"
                echo "$3=$RUNNER_TEMP/$1/$run" >> "$RUNNER_TEMP/gate-arguments"
              done
          }
          touch "$RUNNER_TEMP/gate-arguments"
          if [ "$RESET" != true ]; then fetch baseline 1 --baseline; fi
          fetch results 13 --history

      - name: Run every mode and gate
        run: |
          mapfile -t earlier < "$RUNNER_TEMP/gate-arguments"
          tox -e nightly -- "${earlier[@]}" --out parity-report

      # Only a run that passed the gate becomes the baseline, so a failure stays red until it is dealt with.
      - name: Keep this run as the baseline
        uses: actions/upload-artifact@v4
        with:
          name: baseline
          path: parity-report/results.json
          if-no-files-found: error
          overwrite: true

      - name: Publish the summary
        if: ${{ !cancelled() }}
        run: cat parity-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Publish the results, the page and the JUnit XML
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: parity-report/
          overwrite: true
      - id: page
        if: ${{ !cancelled() && hashFiles('parity-report/index.html') != '' }}
        uses: actions/upload-pages-artifact@v3
        with:
          path: parity-report/

  releases:
    # Each release under `tried` in cases/known_differences/releases.yaml, and the newest of both frameworks.
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.13", torch: "2.9.1", paddle: "3.1.0" }
          - { python: "3.12", torch: "2.10.0", paddle: "3.1.1" }
          - { python: "3.12", torch: "2.11.0", paddle: "3.2.2" }
          - { python: "3.11", torch: "2.12.1", paddle: "3.2.0" }
          - { python: "3.11", torch: "2.13.0", paddle: "3.3.1" }
          - { python: "3.11", torch: "2.14.1", paddle: "3.3.0" }
          - { python: "3.13", torch: "*", paddle: "*" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install these releases
        env:
          TORCH: ${{ matrix.torch != '*' && format('torch=={0}', matrix.torch) || 'torch' }}
          PADDLE: ${{ matrix.paddle != '*' && format('paddlepaddle=={0}', matrix.paddle) || 'paddlepaddle' }}
        run: python -m pip install --no-cache-dir -e ".[dev,torch,paddle]" "$TORCH" "$PADDLE"
      - run: parity run --tags basics,models,differences --adapters torch,paddle --no-cache --timeout 900
      - name: Hold the record against these releases, and confirm it by scripts
        if: ${{ !cancelled() }}
        run: pytest tests/repro/test_record.py -n auto -m nightly
      - name: Publish the summary
        if: ${{ !cancelled() && hashFiles('parity-report/summary.md') != '' }}
        run: cat parity-report/summary.md >> "$GITHUB_STEP_SUMMARY"

  pages:
    needs: cpu
    if: ${{ !cancelled() && needs.cpu.outputs.page == 'success' && github.ref_name == 'main' }}
    runs-on: ubuntu-latest
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4

  cuda:
    # Set the repository variable GPU_RUNNER to the label of a runner with an NVIDIA GPU.
    if: ${{ vars.GPU_RUNNER != '' }}
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - run: tox -e cuda -- --out parity-report
      - name: Publish the summary
        if: ${{ !cancelled() && hashFiles('parity-report/summary.md') != '' }}
        run: cat parity-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-cuda
          path: parity-report/
          overwrite: true
