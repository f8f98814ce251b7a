name: spark-operator
chart: charts/spark-operator-chart
images:
  controller:
    repository: REGISTRY/kubeflow/spark-operator/controller
    tag: "2.5.0-rc.0"
    programs:
      entrypoint: [./bin/controller]
namespaceLabels: {kubernetes.io/metadata.name: default}
pods:
  mutated:
    - {metadata: {labels: {sparkoperator.k8s.io/launched-by-spark-operator: "true", sparkoperator.k8s.io/app-name: app, spark-role: executor}}}
  unseen:
    - metadata: {labels: {}}
manifests: [app.yaml]
owns:
  - /spec/containers/*/env/-
  - /spec/containers/*/volumeMounts/-
  - /spec/tolerations/-
  - /spec/volumes/-
variants:
  fail-closed: {}
  cert-manager: {certManager: {enable: true}}
