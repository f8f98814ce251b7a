name: kueue
chart: charts/kueue
images:
  kueue:
    repository: REGISTRY/k8s-staging-images/kueue/kueue
    tag: main
    programs:
      manager: [./bin/manager]
pods:
  mutated:
    - {metadata: {labels: {kueue.x-k8s.io/queue-name: team}}}
owns:
  - /metadata/annotations/kueue.x-k8s.io~1role-hash
  - /metadata/finalizers/-
  - /metadata/annotations/kueue.x-k8s.io~1pod-suspending-parent
  - /metadata/labels/kueue.x-k8s.io~1managed
  - /spec/schedulingGates/-
variants:
  fail-closed: {}
