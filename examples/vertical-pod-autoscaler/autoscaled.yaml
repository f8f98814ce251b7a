apiVersion: apps/v1
kind: StatefulSet
metadata: {name: scaled}
spec: {replicas: 0, selector: {matchLabels: {app: scaled}}, template: {metadata: {labels: {app: scaled}}, spec: {containers: [{name: app, image: "app:1"}]}}}
---
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: scaled}
spec: {targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: scaled}, updatePolicy: {updateMode: Initial}}
status: {recommendation: {containerRecommendations: [{containerName: app, target: {cpu: 150m, memory: 100Mi}}]}}
