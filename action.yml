name: podconform
description: Tests a Kubernetes mutating webhook and its chart for conformance. Needs a Linux runner.

inputs:
  target:
    description: The target file, relative to the workspace.
    required: true
  k8s:
    description: Kubernetes versions, separated by commas, or `all`. Empty means podconform's default.
    default: ""
  provider:
    description: "`kind`, `embedded` or `auto`."
    default: kind
  out:
    description: The folder for the reports.
    default: reports
  artifact:
    description: The reports are uploaded under this name, with the target, the provider and the versions added. Empty means no upload.
    default: podconform
  baseline:
    description: An earlier conformance.json, or its folder, outside `out`. The job's summary then shows the diff.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        update-environment: false
    - id: tools
      run: |
        key="$(make --silent -C "$GITHUB_ACTION_PATH" cache-key)"
        echo "key=$key" >> "$GITHUB_OUTPUT"
      shell: bash
      env:
        K8S: ${{ inputs.k8s }}
    - uses: actions/cache@v6
      with:
        path: ${{ runner.temp }}/podconform-cache
        key: podconform-${{ runner.os }}-${{ runner.arch }}-${{ inputs.provider }}-${{ steps.tools.outputs.key }}
    - name: Install podconform
      run: make -C "$GITHUB_ACTION_PATH" install VENV="$RUNNER_TEMP/podconform-venv"
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
    # The embedded provider's pods need user namespaces, which Ubuntu forbids by default.
    # A self-hosted runner is not ours to change.
    - if: inputs.provider != 'kind' && runner.environment == 'github-hosted'
      run: sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
      shell: bash
    - id: name
      run: echo "target=${TARGET//[^A-Za-z0-9._-]/-}" >> "$GITHUB_OUTPUT"
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
    # Not `make e2e`: paths are relative to the caller's workspace, and make would hide the exit code.
    - name: Run podconform
      id: run
      run: |
        : "${TARGET:?name a target file}"  # GitHub does not enforce `required`, and the default target is our own
        export PODCONFORM_CACHE="$RUNNER_TEMP/podconform-cache"
        "$RUNNER_TEMP/podconform-venv/bin/podconform" run \
          --target "$TARGET" --provider "$PROVIDER" --out "$OUT" ${K8S:+--k8s "$K8S"}
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
        K8S: ${{ inputs.k8s }}
        PROVIDER: ${{ inputs.provider }}
        OUT: ${{ inputs.out }}
    - name: Write the job summary
      if: always() && steps.run.outcome != 'skipped'
      run: if [ -f "$OUT/summary.md" ]; then cat -- "$OUT/summary.md" >> "$GITHUB_STEP_SUMMARY"; fi
      shell: bash
      env:
        OUT: ${{ inputs.out }}
    # A difference may be meant, so it does not fail the job.
    - name: Compare with the baseline
      id: diff
      if: always() && steps.run.outcome != 'skipped' && inputs.baseline != ''
      run: |
        found="$("$RUNNER_TEMP/podconform-venv/bin/podconform" diff --markdown -- "$BASELINE" "$OUT")" || true
        printf '\n%s\n' "${found:-## Cannot compare with the baseline. The log says why.}" >> "$GITHUB_STEP_SUMMARY"
      shell: bash
      env:
        BASELINE: ${{ inputs.baseline }}
        OUT: ${{ inputs.out }}
    - if: always() && steps.run.outcome != 'skipped' && inputs.artifact != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}-${{ steps.name.outputs.target }}-${{ inputs.provider }}-${{ inputs.k8s || 'default' }}
        path: ${{ inputs.out }}
        overwrite: true
