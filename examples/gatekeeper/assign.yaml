apiVersion: mutations.gatekeeper.sh/v1
kind: Assign
metadata: {name: sidecar}
spec:
  applyTo: [{groups: [""], kinds: [Pod], versions: [v1]}]
  match: {scope: Namespaced, labelSelector: {matchLabels: {inject: "true"}}}
  location: "spec.volumes[name: scratch]"
  parameters: {assign: {value: {name: scratch, emptyDir: {}}}}
