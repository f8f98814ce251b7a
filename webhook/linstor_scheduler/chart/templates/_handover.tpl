{{/*
Upstream's webhook pods stop without draining, and the oldest layout's Deployment cannot be rolled at all. So the
upgrade from those charts moves the Service to temporary pods first: see admission-handover.yaml.
*/}}

{{- define "linstor-scheduler.handoverName" -}}
{{ include "linstor-scheduler.admissionName" . | trimSuffix "-admission" }}-handover
{{- end }}

{{/* On this chart's webhook pods and the temporary ones, and on no older chart's. */}}
{{- define "linstor-scheduler.servingLabel" -}}
linstor-scheduler/service: {{ include "linstor-scheduler.admissionName" . | quote }}
{{- end }}

{{/*
As JSON. start, finish: whether this upgrade runs that hook; one that failed half way has only to finish.
secretName: the certificate that the API server trusts now.
moved: whether the Service is, or will be, in its state after a handover. It stays so in later upgrades.
*/}}
{{- define "linstor-scheduler.handover" -}}
{{- if not (hasKey . "admissionHandover") -}}
  {{- $name := include "linstor-scheduler.admissionName" . -}}
  {{- $service := lookup "v1" "Service" .Release.Namespace $name -}}
  {{- $old := lookup "apps/v1" "Deployment" .Release.Namespace $name -}}
  {{- $secretName := "" -}}
  {{- range dig "spec" "template" "spec" "volumes" list $old -}}
    {{- if eq .name "webhook-certs" }}{{ $secretName = dig "secret" "secretName" "" . }}{{ end -}}
  {{- end -}}
  {{- /* Older charts give the Service's target port by number, and this one by name. */ -}}
  {{- $port := dig "spec" "ports" list $service | first | default dict -}}
  {{- $isOlder := and (include "linstor-scheduler.owns" (dict "root" . "object" $service)) (eq (toString $port.targetPort) "8080") -}}
  {{- $wanted := and .Release.IsUpgrade .Values.rbac.create (int .Values.admission.replicaCount) -}}
  {{- $start := and $wanted $isOlder $secretName (dig "status" "readyReplicas" 0 $old) | empty | not -}}
  {{- $temporary := lookup "apps/v1" "Deployment" .Release.Namespace (include "linstor-scheduler.handoverName" .) -}}
  {{- $moved := or $start (hasKey (dig "spec" "selector" dict $service) "linstor-scheduler/service") -}}
  {{- $finish := or $start (and $wanted $temporary) | empty | not -}}
  {{- $_ := set . "admissionHandover" (dict "start" $start "finish" $finish "moved" $moved "secretName" $secretName) -}}
{{- end -}}
{{ toJson .admissionHandover }}
{{- end }}

{{/*
The API server keeps its connections to the old pods whatever the Service selects. It drops them for a webhook whose
port has changed, so after a handover it calls a second port.
*/}}
{{- define "linstor-scheduler.webhookPort" -}}
{{ (include "linstor-scheduler.handover" . | fromJson).moved | ternary 8443 443 }}
{{- end }}

{{/* No selector of the release matches these. */}}
{{- define "linstor-scheduler.handoverLabels" -}}
app.kubernetes.io/name: linstor-scheduler-handover
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes root, name, event, weight, and once if Helm is to delete the object when the event's hooks have run. */}}
{{- define "linstor-scheduler.hookMetadata" -}}
name: {{ .name | quote }}
labels:
  {{- include "linstor-scheduler.handoverLabels" .root | nindent 2 }}
annotations:
  helm.sh/hook: {{ .event }}
  helm.sh/hook-weight: {{ .weight | quote }}
  helm.sh/hook-delete-policy: before-hook-creation{{ if .once }},hook-succeeded{{ end }}
{{- end }}

{{/* The account of the temporary pods and the Jobs. Takes what hookMetadata does, but for name. */}}
{{- define "linstor-scheduler.handoverAccount" -}}
{{- $name := include "linstor-scheduler.handoverName" .root -}}
{{- $clusterName := include "linstor-scheduler.clusterName" (dict "root" .root "suffix" "handover") -}}
{{- $service := include "linstor-scheduler.admissionName" .root -}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "linstor-scheduler.hookMetadata" (set . "name" $name) | nindent 2 }}
{{- range $kind, $role := dict "Role" $name "ClusterRole" $clusterName }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "linstor-scheduler.hookMetadata" (set $ "name" $role) | nindent 2 }}
rules:
  {{- if eq $kind "ClusterRole" }}
  {{- include "linstor-scheduler.admissionRules" $ | nindent 2 }}
  {{- else }}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ quote $name }}], verbs: [delete]}
  - {apiGroups: [""], resources: [services], resourceNames: [{{ quote $service }}], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "linstor-scheduler.hookMetadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}

{{/* Takes root, event, step, its argument, and pod, the spec of the webhook's pods. */}}
{{- define "linstor-scheduler.handoverJob" -}}
{{- $name := include "linstor-scheduler.handoverName" .root -}}
{{- $command := list "python" "-m" "linstor_scheduler.handover" -}}
{{- $args := list (print "--namespace=" .root.Release.Namespace) (print "--temporary=" $name) (printf "--%s=%s" .step .argument) -}}
{{- $container := pick (first .pod.containers) "image" "imagePullPolicy" "securityContext" "resources" "terminationMessagePolicy" -}}
{{- $_ := merge $container (dict "name" .step "command" $command "args" $args) -}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "linstor-scheduler.hookMetadata" (dict "root" .root "name" (print $name "-" .step) "event" .event "weight" 2 "once" true) | nindent 2 }}
spec:
  # Within Helm's default time-out, so that the Job does nothing after Helm has given up.
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        {{- include "linstor-scheduler.handoverLabels" .root | nindent 8 }}
        {{- include "linstor-scheduler.usersLabels" .root | nindent 8 }}
    spec:
      {{- merge (dict "restartPolicy" "OnFailure" "containers" (list $container)) (omit .pod "containers" "volumes") | toYaml | nindent 6 }}
{{- end }}
