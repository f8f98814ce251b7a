name: k8tz
chart: charts/k8tz
images:
  k8tz: {repository: REGISTRY/k8tz/k8tz, tag: "0.19.0", programs: {entrypoint: [./bin/k8tz]}}
features: [cert-rotation]
owns: [/metadata/annotations/k8tz.io~1injected, /metadata/annotations/k8tz.io~1timezone, /spec/volumes/-,
  /spec/initContainers/-, /spec/containers/*/env/-, /spec/containers/*/volumeMounts/-]
pods:
  mutated: [{}]
  untouched: [{metadata: {annotations: {k8tz.io/inject: "false"}}}]
exclusions: [{namespaceLabels: {k8tz.io/controller-namespace: "true"}}]
variants: {fail-closed: {}}
