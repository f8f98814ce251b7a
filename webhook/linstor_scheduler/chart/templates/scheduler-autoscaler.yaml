{{- if .Values.autoscaling.enabled }}
{{- $fullname := include "linstor-scheduler.fullname" . }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "linstor-scheduler.metadata" (dict "root" . "component" "scheduler" "name" $fullname) | nindent 2 }}
{{- with .Values.autoscaling }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ quote $fullname }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    {{- range $resource, $target := dict "cpu" .targetCPUUtilizationPercentage "memory" .targetMemoryUtilizationPercentage }}
    {{- if $target }}
    - type: Resource
      resource:
        name: {{ $resource }}
        target: {type: Utilization, averageUtilization: {{ int $target }}}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
