name: gcp-wif-webhook
kustomize: config/default
prerequisites: [service-monitors.yaml]
images:
  manager:
    repository: REGISTRY/pfnet-research/gcp-workload-identity-federation-webhook
    tag: latest
    programs: {gcp-workload-identity-federation-webhook: [./bin/manager]}
  metrics-proxy:
    repository: REGISTRY/kubebuilder/kube-rbac-proxy
    tag: v0.11.0
    programs: {entrypoint: [sh, -c, exec sleep infinity, --]}
manifests: [account.yaml]
features: [cert-rotation]
owns: [/metadata/annotations, /spec/volumes/-, /spec/initContainers/-, /spec/containers/*/env/-,
  /spec/containers/*/volumeMounts/-, /spec/initContainers/*/env/-, /spec/initContainers/*/volumeMounts/-]
pods:
  mutated: [{spec: {serviceAccountName: with-identity}}]
variants: {cert-manager: {}}
