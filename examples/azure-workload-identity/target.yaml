name: azure-workload-identity
chart: charts/workload-identity-webhook
values: {azureTenantID: example}
images:
  webhook: {repository: REGISTRY/oss/azure/workload-identity/webhook, tag: v1.5.1, programs: {manager: [./bin/manager]}}
features: [cert-rotation, high-availability, disruption-budgets]
owns: [/spec/volumes/-, /spec/containers/*/env/-, /spec/containers/*/volumeMounts/-,
  /spec/initContainers/*/env/-, /spec/initContainers/*/volumeMounts/-]
pods:
  mutated: [{metadata: {labels: {azure.workload.identity/use: "true"}}}]
  unseen: [{metadata: {labels: {app: other}}}]
variants: {fail-closed: {}}
