name: Set up
description: Python, the locked packages and the cache of downloaded tools.

inputs:
  cache:
    description: A name for this job's set of tools.
    required: true

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: requirements.lock
    - uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/podconform-cache
        key: tools-${{ runner.os }}-${{ runner.arch }}-${{ inputs.cache }}-${{ hashFiles('e2e/podconform/core/versions.py', 'e2e/podconform/cluster/tools.py', 'webhook/linstor_scheduler/requirements.lock') }}
    - run: echo "PODCONFORM_CACHE=$RUNNER_TEMP/podconform-cache" >> "$GITHUB_ENV"
      shell: bash
    # The embedded provider's pods need user namespaces, which Ubuntu forbids by default.
    - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      shell: bash
    - run: make install
      shell: bash
