{{- $fullname := include "linstor-scheduler.fullname" . }}
{{- if .Values.serviceAccount.create }}
---
{{ include "linstor-scheduler.account" (dict "root" . "component" "scheduler" "name" (include "linstor-scheduler.schedulerAccount" .)) }}
{{- end }}
{{- if .Values.rbac.create }}
{{- /*
The cluster's own roles grow with each Kubernetes release, where a copy of their rules would go stale.
They also cover the extender, which reads claims, volumes, classes and nodes, and patches pods/status.
*/}}
{{- range $role := list "kube-scheduler" "volume-scheduler" }}
{{- $name := include "linstor-scheduler.clusterName" (dict "root" $ "suffix" $role) }}
---
{{ include "linstor-scheduler.binding" (dict "root" $ "component" "scheduler" "name" $name "role" (print "system:" $role)) }}
{{- end }}
{{- /* kube-scheduler's HTTPS port checks client certificates against a ConfigMap in kube-system. */}}
{{- $name := include "linstor-scheduler.clusterName" (dict "root" . "suffix" "authentication") }}
---
{{ include "linstor-scheduler.binding" (dict "root" . "component" "scheduler" "name" $name "namespace" "kube-system" "role" "extension-apiserver-authentication-reader") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "linstor-scheduler.metadata" (dict "root" . "component" "scheduler" "name" $fullname) | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote $fullname }}]
    verbs: [get, update]
---
{{ include "linstor-scheduler.binding" (dict "root" . "component" "scheduler" "name" $fullname "namespace" .Release.Namespace "role" $fullname) }}
{{- end }}
