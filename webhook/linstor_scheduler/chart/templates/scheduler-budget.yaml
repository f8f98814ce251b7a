{{- if .Values.podDisruptionBudget.enabled }}
{{ include "linstor-scheduler.budget" (dict "root" . "component" "scheduler" "name" (include "linstor-scheduler.fullname" .) "budget" .Values.podDisruptionBudget) }}
{{- end }}
