{{- $fullname := include "linstor-scheduler.fullname" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "linstor-scheduler.metadata" (dict "root" . "component" "scheduler" "name" $fullname) | nindent 2 }}
data:
  scheduler-config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceName: {{ quote $fullname }}
      resourceNamespace: {{ quote .Release.Namespace }}
    # In a large cluster, a sample of the nodes could leave out those with the data.
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: {{ quote $fullname }}
    extenders:
      - urlPrefix: http://127.0.0.1:8099
        filterVerb: filter
        prioritizeVerb: prioritize
        weight: {{ required "extender.weight must be a number" .Values.extender.weight | int }}
        nodeCacheCapable: true
        # With the extender down, a pod far from its data is better than a pod that stays Pending.
        ignorable: true
        httpTimeout: 3s
