apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: app}
spec:
  type: Scala
  mode: cluster
  suspend: true
  sparkVersion: 4.0.4
  image: spark:4.0.4
  mainApplicationFile: local:///app.jar
  volumes: [{name: scratch, emptyDir: {}}]
  driver: {}
  executor:
    env: [{name: TEAM, value: data}]
    tolerations: [{key: spark, operator: Exists}]
    volumeMounts: [{name: scratch, mountPath: /scratch}]
