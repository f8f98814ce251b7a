name: Set up
description: Python, the locked packages and the cache of downloaded tools.

inputs:
  cache:
    description: A name for this job's set of tools.
    required: true

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: requirements.lock
    - id: tools
      run: |
        key="$(make --silent cache-key)"
        echo "key=$key" >> "$GITHUB_OUTPUT"
      shell: bash
    - uses: actions/cache@v6
      with:
        path: ${{ runner.temp }}/podconform-cache
        key: tools-${{ runner.os }}-${{ runner.arch }}-${{ inputs.cache }}-${{ steps.tools.outputs.key }}
    - run: echo "PODCONFORM_CACHE=$RUNNER_TEMP/podconform-cache" >> "$GITHUB_ENV"
      shell: bash
    # The embedded provider's pods need user namespaces, which Ubuntu forbids by default.
    - if: runner.os == 'Linux'
      run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      shell: bash
    - run: make install
      shell: bash
