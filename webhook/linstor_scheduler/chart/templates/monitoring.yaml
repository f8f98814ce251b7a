{{- if .Values.podMonitor.enabled }}
{{- include "linstor-scheduler.requireApi" (list . "monitoring.coreos.com/v1" "podMonitor.enabled is true, but the cluster has no Prometheus Operator") }}
{{- $fullname := include "linstor-scheduler.fullname" . }}
{{- $metadata := include "linstor-scheduler.metadata" (dict "root" . "component" "scheduler" "name" $fullname) | fromYaml }}
{{- $_ := merge $metadata.labels (.Values.podMonitor.labels | default dict) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote .Release.Name }}
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values:
          {{- range list "scheduler" "admission" }}
          - {{ get (include (printf "linstor-scheduler.%sSelector" .) $ | fromYaml) "app.kubernetes.io/name" | quote }}
          {{- end }}
  podMetricsEndpoints:
    - port: health
{{- if .Values.podMonitor.rules }}
{{- /* The job's name that the operator gives to a PodMonitor's targets. */}}
{{- $job := printf "job=\"%s/%s\"" .Release.Namespace $fullname }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  groups:
    - name: linstor-scheduler
      rules:
        - alert: LinstorSchedulerExtenderDown
          expr: absent(linstor_scheduler_linstor_up{ {{- $job -}} })
          for: 5m
          labels: {severity: critical}
          annotations: {summary: No extender is running. Routed pods are placed blind or not at all.}
        - alert: LinstorSchedulerCannotReachLinstor
          expr: linstor_scheduler_linstor_up{ {{- $job -}} } == 0
          for: 5m
          labels: {severity: critical}
          annotations: {summary: The extender gets no answer from LINSTOR. Its log says why.}
        - alert: LinstorSchedulerPlacedBlind
          expr: increase(linstor_scheduler_placements_total{ {{- $job -}} ,locality="blind"}[15m]) > 0
          labels: {severity: warning}
          annotations: {summary: Pods were placed without an answer from LINSTOR. Each has a PlacedBlind event.}
        - alert: LinstorSchedulerCacheStale
          expr: linstor_scheduler_cache_current{ {{- $job -}} } == 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: A server cannot watch the API server. Its log says why.}
        {{- if .Values.admission.enabled }}
        - alert: LinstorSchedulerCertificateExpiring
          expr: linstor_scheduler_certificate_expiry_timestamp_seconds{ {{- $job -}} } - time() < 7 * 86400
          for: 1h
          labels: {severity: warning}
          annotations: {summary: The webhook's certificate expires within a week. Pods then go unrouted.}
        {{- end }}
{{- end }}
{{- end }}
