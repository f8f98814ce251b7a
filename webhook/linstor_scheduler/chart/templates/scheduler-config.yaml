{{- $fullname := include "linstor-scheduler.fullname" . -}}
{{- /* With --reuse-values, a release of chart 0.4.0 has neither value. */ -}}
{{- $answersIn := .Values.extender.timeoutSeconds | default 2.5 | float64 -}}
{{- $waits := .Values.scheduler.extenderTimeoutSeconds | default 3 | float64 -}}
{{- if ge $answersIn $waits -}}
  {{- fail (printf "scheduler.extenderTimeoutSeconds (%v) must be more than extender.timeoutSeconds (%v), or kube-scheduler gives up before the extender answers" $waits $answersIn) -}}
{{- end -}}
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
        preemptVerb: preempt
        prioritizeVerb: prioritize
        weight: {{ required "extender.weight must be a number" .Values.extender.weight | int }}
        nodeCacheCapable: true
        # With the extender down, a pod far from its data is better than a pod that stays Pending.
        ignorable: true
        httpTimeout: {{ $waits }}s
