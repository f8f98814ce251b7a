name: nri-metadata-injection
chart: charts/nri-metadata-injection
values: {cluster: example}
images:
  injector: {repository: REGISTRY/newrelic/k8s-metadata-injection, tag: 1.44.1, programs: {entrypoint: [./bin/server]}}
features: [cert-rotation, multiple-releases]
owns: [/spec/containers/*/env/-]
pods:
  mutated: [{}]
variants:
  cert-manager: {certManager: {enabled: true}}
