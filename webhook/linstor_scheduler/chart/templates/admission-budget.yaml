{{- if and .Values.admission.enabled .Values.admission.podDisruptionBudget.enabled }}
{{ include "linstor-scheduler.budget" (dict "root" . "component" "admission" "name" (include "linstor-scheduler.admissionName" .) "budget" .Values.admission.podDisruptionBudget) }}
{{- end }}
