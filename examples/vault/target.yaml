name: vault
chart: "."
denies: [service account volume mount]
images:
  vault-k8s:
    repository: hashicorp/vault-k8s
    tag: "1.7.6"
    programs:
      entrypoint: [../vault-k8s/bin/vault-k8s]
pods:
  mutated:
    - {metadata: {annotations: {vault.hashicorp.com/agent-inject: "true", vault.hashicorp.com/role: app}}}
exclusions:
  - podLabels: {app.kubernetes.io/name: vault-agent-injector}
owns:
  - /metadata/annotations/vault.hashicorp.com~1agent-inject-status
  - /spec/containers/*/volumeMounts/-
  - /spec/containers/-
  - /spec/initContainers/*/volumeMounts/-
  - /spec/initContainers/-
  - /spec/volumes/-
features:
  - multiple-releases
variants:
  fail-closed: {injector: {webhook: {failurePolicy: Fail}}}
