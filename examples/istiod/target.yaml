name: istiod
chart: manifests/charts/istio-control/istio-discovery
namespace: istio-system
images:
  pilot:
    repository: REGISTRY/testing/pilot
    tag: latest
    programs:
      entrypoint: [./bin/pilot]
namespaceLabels: {istio.io/rev: default}
pods:
  mutated:
    - {metadata: {labels: {}}}
    - {pod: {metadata: {labels: {istio.io/rev: default}}}, namespaceLabels: {}}
    - {pod: {metadata: {labels: {}}}, namespaceLabels: {istio-injection: enabled}}
    - {pod: {metadata: {labels: {sidecar.istio.io/inject: "true"}}}, namespaceLabels: {}}
exclusions:
  - namespaceLabels: {istio-injection: "true"}
  - podLabels: {sidecar.istio.io/inject: "false"}
  - namespaceLabels: {istio.io/rev: "true"}
owns:
  - /metadata/annotations/istio.io~1rev
  - /metadata/annotations/kubectl.kubernetes.io~1default-container
  - /metadata/annotations/kubectl.kubernetes.io~1default-logs-container
  - /metadata/annotations/prometheus.io~1path
  - /metadata/annotations/prometheus.io~1port
  - /metadata/annotations/prometheus.io~1scrape
  - /metadata/annotations/sidecar.istio.io~1status
  - /metadata/labels/security.istio.io~1tlsMode
  - /metadata/labels/service.istio.io~1canonical-name
  - /metadata/labels/service.istio.io~1canonical-revision
  - /spec/initContainers/-
  - /spec/volumes/-
  - /spec/containers/*/livenessProbe/*
  - /spec/containers/*/readinessProbe/*
  - /spec/containers/*/startupProbe/*
  - /spec/containers/*/lifecycle/*/*
  - /spec/initContainers/*/livenessProbe/*
  - /spec/initContainers/*/readinessProbe/*
  - /spec/initContainers/*/startupProbe/*
  - /spec/initContainers/*/lifecycle/*/*
features:
  - autoscaling
variants:
  fail-closed: {}
