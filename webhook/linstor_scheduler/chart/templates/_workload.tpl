{{/* What the two workloads share. */}}

{{/* The kube-scheduler release that suits the cluster, as vX.Y.Z: registries have no tag like v1.34.3+k3s1. */}}
{{- define "linstor-scheduler.kubernetesRelease" -}}
{{- $version := .Values.scheduler.image.compatibleKubernetesRelease | default .Capabilities.KubeVersion.Version -}}
{{- $parsed := regexFind "[0-9]+\\.[0-9]+(\\.[0-9]+)?" $version | semver -}}
v{{ $parsed.Major }}.{{ $parsed.Minor }}.{{ $parsed.Patch }}
{{- end }}

{{/* Takes root, an API version and a message. Under `helm template`, lookup finds nothing and nothing can be said. */}}
{{- define "linstor-scheduler.requireApi" -}}
{{- if and (not ((first .).Capabilities.APIVersions.Has (index . 1))) (lookup "v1" "Namespace" "" "kube-system") -}}
  {{- fail (last .) -}}
{{- end -}}
{{- end }}

{{/* Takes image and defaultTag. A tag of digits arrives as a float, which would print with an exponent. */}}
{{- define "linstor-scheduler.image" -}}
{{- $tag := .image.tag | default .defaultTag -}}
image: {{ printf "%s:%v" .image.repository (kindIs "string" $tag | ternary $tag (int64 $tag)) | quote }}
imagePullPolicy: {{ .image.pullPolicy | default "IfNotPresent" }}
{{- end }}

{{/* A new pod is ready before an old one goes. The deadline outlasts the startup probe. */}}
{{- define "linstor-scheduler.rollout" -}}
progressDeadlineSeconds: 900
strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
{{- end }}

{{/* Takes scheme, port and readyPath. Start-up is polled each second and may take ten minutes. */}}
{{- define "linstor-scheduler.probes" -}}
startupProbe:
  httpGet: {scheme: {{ .scheme }}, port: {{ .port }}, path: /healthz}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 600
readinessProbe:
  httpGet: {scheme: {{ .scheme }}, port: {{ .port }}, path: {{ .readyPath }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 5
livenessProbe:
  httpGet: {scheme: {{ .scheme }}, port: {{ .port }}, path: /healthz}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{/* Pod-level settings. Takes root, component and values, the workload's own. */}}
{{- define "linstor-scheduler.podSettings" -}}
securityContext: {{ .values.podSecurityContext | default dict | toJson }}
{{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.root.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .values.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- $own := dict "matchLabels" (include (printf "linstor-scheduler.%sSelector" $.component) $.root | fromYaml) }}
  {{- range . }}
  {{- /* To Kubernetes, a constraint with no selector counts no pod. */}}
  - {{ hasKey . "labelSelector" | ternary . (set (deepCopy .) "labelSelector" $own) | toJson }}
  {{- end }}
{{- end }}
affinity:
  {{- with .values.affinity }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include (printf "linstor-scheduler.%sSelector" .component) .root | nindent 14 }}
  {{- end }}
{{- end }}

{{/* A Kubernetes quantity, such as 100m or 1Gi, as a number. */}}
{{- define "linstor-scheduler.quantity" -}}
{{- $units := dict "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := toString . | regexFind "[A-Za-z]+$" -}}
{{ toString . | trimSuffix $unit | float64 | mulf (get $units $unit | default 1) }}
{{- end }}

{{/*
Helm merges a user's resources with our defaults, which can put a request above its limit, and Kubernetes refuses that.
So our memory limit gives way to a larger request, and our requests to a smaller limit.
*/}}
{{- define "linstor-scheduler.resources" -}}
{{- $resources := deepCopy . -}}
{{- range $name, $request := .requests -}}
  {{- $limit := get ($.limits | default dict) $name -}}
  {{- if and $limit (gt (include "linstor-scheduler.quantity" $request | float64) (include "linstor-scheduler.quantity" $limit | float64)) -}}
    {{- if eq (toString $limit) "320Mi" -}}
      {{- $_ := unset $resources.limits $name -}}
    {{- else if has $request (list "50m" "100m" "150m" "128Mi") -}}
      {{- $_ := set $resources.requests $name $limit -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{ toJson $resources }}
{{- end }}

{{/* Takes a container's values. */}}
{{- define "linstor-scheduler.containerSettings" -}}
securityContext: {{ .securityContext | default dict | toJson }}
resources: {{ include "linstor-scheduler.resources" (.resources | default dict) }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes root, component, name and budget. */}}
{{- define "linstor-scheduler.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "linstor-scheduler.metadata" . | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .budget.minAvailable) }}
  minAvailable: {{ toJson .budget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ kindIs "invalid" .budget.maxUnavailable | ternary 1 .budget.maxUnavailable | toJson }}
  {{- end }}
  # A pod that is already broken must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include (printf "linstor-scheduler.%sSelector" .component) .root | nindent 6 }}
{{- end }}

{{/* Takes root, component and name. */}}
{{- define "linstor-scheduler.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "linstor-scheduler.metadata" . | nindent 2 }}
  {{- with .root.Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "linstor-scheduler.admissionRules" -}}
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get, list, watch]
{{- end }}

{{/* Binds a component's account to a role. Takes root, component, name and role; with namespace, to a Role there. */}}
{{- define "linstor-scheduler.binding" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "linstor-scheduler.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .role | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include (printf "linstor-scheduler.%sAccount" .component) .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
