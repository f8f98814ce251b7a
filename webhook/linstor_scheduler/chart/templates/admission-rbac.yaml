{{- if .Values.admission.enabled }}
{{- if .Values.admission.serviceAccount.create }}
---
{{ include "linstor-scheduler.account" (dict "root" . "component" "admission" "name" (include "linstor-scheduler.admissionAccount" .)) }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $name := include "linstor-scheduler.clusterName" (dict "root" . "suffix" "admission") }}
{{- $this := dict "root" . "component" "admission" "name" $name "role" $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "linstor-scheduler.labels" $this | nindent 4 }}
rules:
  {{- include "linstor-scheduler.admissionRules" . | nindent 2 }}
---
{{ include "linstor-scheduler.binding" $this }}
{{- end }}
{{- end }}
