{{- /*
Only in an upgrade from upstream's webhook. Before it, temporary pods start and the Service moves to them. After it,
they go once the new Deployment is ready.
*/}}
{{- if .Values.admission.enabled }}
{{- $handover := include "linstor-scheduler.handover" . | fromJson }}
{{- if $handover.finish }}
{{- $name := include "linstor-scheduler.handoverName" . }}
{{- $deployment := include (print .Template.BasePath "/admission-deployment.yaml") . | fromYaml }}
{{- $pod := set $deployment.spec.template.spec "serviceAccountName" $name }}
{{- /* These pods run beside the old ones, and then beside the new ones. */}}
{{- $_ := unset $pod.affinity "podAntiAffinity" }}
{{- $_ := unset $pod "topologySpreadConstraints" }}

{{- if $handover.start }}
{{ include "linstor-scheduler.handoverAccount" (dict "root" . "event" "pre-upgrade" "weight" 0) }}
{{- $labels := print (include "linstor-scheduler.handoverLabels" .) "\n" (include "linstor-scheduler.servingLabel" .) | fromYaml }}
{{- $_ := set (first $pod.volumes).secret "secretName" $handover.secretName }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "linstor-scheduler.hookMetadata" (dict "root" . "name" $name "event" "pre-upgrade" "weight" 1) | nindent 2 }}
spec:
  replicas: {{ int .Values.admission.replicaCount }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ merge (dict) $labels (.Values.podLabels | default dict) | toJson }}
      annotations: {{ toJson $deployment.spec.template.metadata.annotations }}
    spec:
      {{- toYaml $pod | nindent 6 }}

{{- $service := include (print .Template.BasePath "/admission-service.yaml") . | fromYaml }}
{{- $_ := set $service.metadata "annotations" (dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace) }}
{{ include "linstor-scheduler.handoverJob" (dict "root" . "event" "pre-upgrade" "step" "start" "argument" (toJson $service) "pod" $pod) }}
{{- end }}

{{ include "linstor-scheduler.handoverJob" (dict "root" . "event" "post-upgrade" "step" "finish" "argument" $deployment.metadata.name "pod" $pod) }}
{{- /* Helm deletes a hook only at the end of its own event, so the account is declared again as the last hook. */}}
{{ include "linstor-scheduler.handoverAccount" (dict "root" . "event" "post-upgrade" "weight" 3 "once" true) }}
{{- end }}
{{- end }}
