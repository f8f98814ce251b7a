name: pod-identity-webhook
files: [deploy]
images:
  webhook: {repository: pod-identity-webhook, tag: latest, replaces: IMAGE, programs: {webhook: [./bin/webhook]}}
manifests: [account.yaml]
features: [cert-rotation]
owns: [/spec/volumes/-, /spec/containers/*/env/-, /spec/containers/*/volumeMounts/-,
  /spec/initContainers/*/env/-, /spec/initContainers/*/volumeMounts/-]
pods:
  mutated: [{spec: {serviceAccountName: with-identity}}]
exclusions: [{podLabels: {eks.amazonaws.com/skip-pod-identity-webhook: "true"}}]
variants: {cert-manager: {}}
