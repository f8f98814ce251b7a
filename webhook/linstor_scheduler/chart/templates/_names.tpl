{{- define "linstor-scheduler.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Also the scheduler's name, which users' pods carry: it must stay what upstream's chart made it. */}}
{{- define "linstor-scheduler.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{ .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* A name outside the release's namespace. Namespaces hold no dot, so no two releases get the same one. */}}
{{- define "linstor-scheduler.clusterName" -}}
{{ include "linstor-scheduler.fullname" .root }}-{{ .suffix }}.{{ .root.Release.Namespace }}
{{- end }}

{{/* "true" when .object, a result of lookup, belongs to this release. */}}
{{- define "linstor-scheduler.owns" -}}
{{- $annotations := dig "metadata" "annotations" dict .object -}}
{{- $owner := list (get $annotations "meta.helm.sh/release-namespace") (get $annotations "meta.helm.sh/release-name") -}}
{{ if deepEqual $owner (list .root.Release.Namespace .root.Release.Name) }}true{{ end }}
{{- end }}

{{/*
The webhook's Service, and the stem of its other names. A Service's name starts with a letter and has no dot, and a
name that is cut short could be another release's, so such names get a hash. A Service that upstream's chart made
keeps its name, because certificates are issued for it.
*/}}
{{- define "linstor-scheduler.admissionName" -}}
{{- $fullname := include "linstor-scheduler.fullname" . -}}
{{- $plain := printf "%s-admission" ($fullname | trunc 42 | trimSuffix "-") -}}
{{- if regexMatch "^[a-z][a-z0-9-]{0,41}$" $fullname -}}
{{ $plain }}
{{- else if include "linstor-scheduler.owns" (dict "root" . "object" (lookup "v1" "Service" .Release.Namespace $plain)) -}}
{{ $plain }}
{{- else -}}
{{- $stem := regexReplaceAll "^([0-9])" $fullname "ls-${1}" | replace "." "-" | trunc 33 | trimSuffix "-" -}}
{{ $stem }}-{{ sha256sum $fullname | trunc 8 }}-admission
{{- end }}
{{- end }}

{{/*
Older charts gave the Deployment <admissionName> two different selectors, and a selector cannot change. A new name
upgrades from both. Where that Deployment already has our selector it keeps its name, and so rolls with no gap.
*/}}
{{- define "linstor-scheduler.admissionDeploymentName" -}}
{{- $name := include "linstor-scheduler.admissionName" . -}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace $name | dig "spec" "selector" "matchLabels" dict -}}
{{ $name }}{{ if not (deepEqual $live (include "linstor-scheduler.admissionSelector" . | fromYaml)) }}-webhook{{ end }}
{{- end }}

{{/*
cert-manager owns the caBundle that it injects, and Helm 4 refuses to overwrite another manager's field. So that mode
has a MutatingWebhookConfiguration of its own, and a switch of modes replaces the object. Until such a switch, the one
that upstream's chart made keeps its name, because a new one would have no CA until it is injected.
*/}}
{{- define "linstor-scheduler.webhookConfigurationName" -}}
{{- $name := include "linstor-scheduler.admissionName" .root -}}
{{- $upstream := lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" $name -}}
{{- $injectedFrom := dig "metadata" "annotations" "cert-manager.io/inject-ca-from" "" $upstream -}}
{{- $wasCertManager := eq $injectedFrom (printf "%s/%s-cert" .root.Release.Namespace $name) -}}
{{- $isCertManager := eq .mode "cert-manager" -}}
{{- if and (include "linstor-scheduler.owns" (dict "root" .root "object" $upstream)) (eq $wasCertManager $isCertManager) -}}
{{ $name }}
{{- else -}}
{{ include "linstor-scheduler.clusterName" (dict "root" .root "suffix" ($isCertManager | ternary "admission-cert-manager" "admission")) }}
{{- end }}
{{- end }}

{{/* The extender's Service. It is shortened like the webhook's. */}}
{{- define "linstor-scheduler.extenderName" -}}
{{ include "linstor-scheduler.admissionName" . | trimSuffix "-admission" }}-extender
{{- end }}

{{- define "linstor-scheduler.schedulerAccount" -}}
{{- $default := .Values.serviceAccount.create | ternary (include "linstor-scheduler.fullname" .) "default" -}}
{{ .Values.serviceAccount.name | default $default }}
{{- end }}

{{- define "linstor-scheduler.admissionAccount" -}}
{{ .Values.admission.serviceAccount.name | default (include "linstor-scheduler.admissionName" .) }}
{{- end }}

{{/* Immutable, and the same in every older chart. The webhook's pods stay out of it by having another name. */}}
{{- define "linstor-scheduler.schedulerSelector" -}}
app.kubernetes.io/name: {{ include "linstor-scheduler.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "linstor-scheduler.admissionSelector" -}}
app.kubernetes.io/name: "{{ include "linstor-scheduler.name" . | trunc 53 | trimSuffix "-" }}-admission"
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The labels that pods carry. Takes root and component (scheduler or admission). */}}
{{- define "linstor-scheduler.podLabels" -}}
{{ include (printf "linstor-scheduler.%sSelector" .component) .root }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* For every pod of the release, since a NetworkPolicy may let only pods with these reach the API or LINSTOR. */}}
{{- define "linstor-scheduler.usersLabels" -}}
{{- range $key, $value := .Values.podLabels }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{/* Upstream's name for it, which wrapper charts call. */}}
{{- define "linstor-scheduler.selectorLabels" -}}
{{ include "linstor-scheduler.schedulerSelector" . }}
{{- end }}

{{/* Takes root and component, or a chart's own context, as wrapper charts call upstream's. */}}
{{- define "linstor-scheduler.labels" -}}
{{- $root := .root | default . -}}
{{ if .component }}{{ include "linstor-scheduler.podLabels" . }}{{ else }}{{ include "linstor-scheduler.selectorLabels" . }}{{ end }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." | quote }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes root, component and name. */}}
{{- define "linstor-scheduler.metadata" -}}
name: {{ .name | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "linstor-scheduler.labels" . | nindent 2 }}
{{- end }}
