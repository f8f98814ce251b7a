name: vertical-pod-autoscaler
chart: charts/vertical-pod-autoscaler
images:
  admission: {repository: REGISTRY/autoscaling/vpa-admission-controller, tag: "1.7.0", programs: {entrypoint: [./bin/admission]}}
manifests: [autoscaled.yaml]
owns: [/metadata/annotations/vpaObservedContainers, /metadata/annotations/vpaUpdates,
  /spec/containers/*/resources/requests/*, /spec/containers/*/resources/limits/*]
pods:
  mutated:
    - metadata:
        labels: {app: scaled}
        ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: scaled, uid: any, controller: true}]
