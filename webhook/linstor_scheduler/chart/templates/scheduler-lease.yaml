{{- /* kube-scheduler would make its Lease itself, but then an uninstall leaves it behind. Helm cannot adopt one so made. */ -}}
{{- $fullname := include "linstor-scheduler.fullname" . }}
{{- $live := lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace $fullname }}
{{- if or (not $live) (include "linstor-scheduler.owns" (dict "root" . "object" $live)) }}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "linstor-scheduler.metadata" (dict "root" . "component" "scheduler" "name" $fullname) | nindent 2 }}
{{- end }}
