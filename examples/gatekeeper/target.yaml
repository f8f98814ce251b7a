name: gatekeeper
chart: manifest_staging/charts/gatekeeper
images:
  gatekeeper:
    repository: openpolicyagent/gatekeeper
    tag: v3.24.0-beta.0
    programs:
      manager: [./bin/manager]
  gatekeeper-crds:
    repository: openpolicyagent/gatekeeper-crds
    tag: v3.24.0-beta.0
    programs: {entrypoint: [./bin/kubectl]}
    files: {/crds: manifest_staging/charts/gatekeeper/crds}
  curl:
    repository: curlimages/curl
    tag: "8.20.0"
    programs: {curl: [curl]}
pods:
  mutated:
    - {metadata: {labels: {inject: "true"}}}
manifests: [assign.yaml]
exclusions:
  - namespaceLabels: {admission.gatekeeper.sh/ignore: "true"}
owns: [/spec/volumes/-]
features:
  - disruption-budgets
variants:
  fail-closed: {mutatingWebhookFailurePolicy: Fail}
