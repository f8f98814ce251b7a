{{/*
Brings .Values into the shape that the other templates read. validate.yaml, which Helm renders first, calls it.
*/}}
{{- define "linstor-scheduler.resolveValues" -}}
{{- include "linstor-scheduler.fillNewerValues" . -}}
{{- include "linstor-scheduler.resolveBackend" . -}}
{{- include "linstor-scheduler.resolveController" . -}}
{{- /* Upstream's default is minAvailable: 1, so its users blank that to set maxUnavailable. */ -}}
{{- range compact (list .Values.podDisruptionBudget .Values.admission.podDisruptionBudget) -}}
  {{- if eq (toString .maxUnavailable) "" -}}
    {{- $_ := unset . "maxUnavailable" -}}
  {{- end -}}
  {{- if or (eq (toString .minAvailable) "") (and .maxUnavailable (not .minAvailable)) -}}
    {{- $_ := unset . "minAvailable" -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/*
`helm upgrade --reuse-values` takes the older chart's defaults in place of values.yaml, which a template cannot read.
So the defaults that an older chart may lack stand here again. A test holds the two equal.
*/}}
{{- define "linstor-scheduler.newerValues" -}}
linstor: {endpoint: "", clientSecret: ""}
podMonitor: {enabled: false, rules: true}
extender:
  weight: 200
  service:
    enabled: false
    networkPolicy:
      enabled: true
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
admission:
  enabled: false
  replicaCount: 2
  driver: linstor.csi.linbit.com
  failurePolicy: Ignore
  timeoutSeconds: 5
  createTLS: cert-manager
  tls:
    certManager: {rotationPolicy: Never}
  serviceAccount: {create: true}
  podDisruptionBudget: {enabled: true}
{{- end }}

{{/* Only for a chart that had no such values: elsewhere, a user may have removed them with null. */}}
{{- define "linstor-scheduler.newerWebhookSettings" -}}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  requests: {cpu: 150m, memory: 128Mi}
  limits: {memory: 320Mi}
{{- end }}

{{- define "linstor-scheduler.fillNewerValues" -}}
{{- $defaults := include "linstor-scheduler.newerValues" . | fromYaml -}}
{{- if not (hasKey (.Values.admission | default dict) "driver") -}}
  {{- $_ := merge $defaults.admission (include "linstor-scheduler.newerWebhookSettings" . | fromYaml) -}}
{{- else if hasKey .Values.extender "weight" -}}
  {{- /* These are this project's own defaults, so a key that is missing from them was removed with null. */ -}}
  {{- $_ := set $defaults "admission" (omit $defaults.admission "createTLS" "serviceAccount" "podDisruptionBudget") -}}
{{- end -}}
{{- include "linstor-scheduler.fill" (list .Values $defaults) -}}
{{- end }}

{{/* Takes values and defaults. Unlike `merge`, it keeps false, 0 and "". */}}
{{- define "linstor-scheduler.fill" -}}
{{- $values := first . -}}
{{- range $key, $default := last . -}}
  {{- if not (hasKey $values $key) -}}
    {{- $_ := set $values $key $default -}}
  {{- else if kindIs "map" $default -}}
    {{- include "linstor-scheduler.fill" (list (get $values $key) $default) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/*
With cozystack's backend blockstor, Piraeus Operator removes the controller's Service, which the wrapper's values still
name. Its LinstorCluster says where the API has gone. Until it does, failing makes Flux try the release again.
*/}}
{{- define "linstor-scheduler.resolveBackend" -}}
{{- $backend := .Values.linstor.backend | default "linstor" | toString -}}
{{- if eq $backend "blockstor" -}}
  {{- $found := list -}}
  {{- if .Capabilities.APIVersions.Has "piraeus.io/v1/LinstorCluster" -}}
    {{- $found = (lookup "piraeus.io/v1" "LinstorCluster" "" "").items | default list -}}
  {{- end -}}
  {{- $spec := eq (len $found) 1 | ternary (first $found) dict | dig "spec" dict -}}
  {{- $url := dig "externalController" "url" "" $spec -}}
  {{- if not $url -}}
    {{- fail "linstor.backend is blockstor, but there is not exactly one LinstorCluster with spec.externalController.url: wait for it, or set linstor.backend=linstor and name blockstor's API in linstor.endpoint" -}}
  {{- end -}}
  {{- $_ := set .Values.linstor "endpoint" $url -}}
  {{- if hasKey $spec "apiTLS" -}}
    {{- $_ := set .Values.linstor "clientSecret" (($spec.apiTLS).clientSecretName | default "linstor-client-tls") -}}
  {{- end -}}
{{- else if ne $backend "linstor" -}}
  {{- fail (printf "linstor.backend must be \"linstor\" or \"blockstor\", not %q" $backend) -}}
{{- end -}}
{{- end }}

{{/* From linstor.*, or else their first names, or else the one LinstorController of Operator v1 in this namespace. */}}
{{- define "linstor-scheduler.resolveController" -}}
{{- $endpoint := .Values.linstor.endpoint | default .Values.linstorEndpoint | default "" -}}
{{- $secret := .Values.linstor.clientSecret | default .Values.linstorClientSecret | default "" -}}
{{- /* Chart 0.4.0 read no LinstorController, so a release of it that has no client certificate must not gain one. */ -}}
{{- $scheduler := lookup "apps/v1" "Deployment" .Release.Namespace (include "linstor-scheduler.fullname" .) | toJson -}}
{{- $hasCertificate := contains "\"LS_USER_CERTIFICATE\"" $scheduler | or (contains "/etc/linstor-client/" $scheduler) -}}
{{- if or (not $endpoint) (and (not $secret) (hasPrefix "https://" $endpoint) (or $hasCertificate .Release.IsInstall)) -}}
  {{- $controllers := list -}}
  {{- range $version := list "piraeus.linbit.com/v1" "linstor.linbit.com/v1" -}}
    {{- if $.Capabilities.APIVersions.Has (print $version "/LinstorController") -}}
      {{- $controllers = concat $controllers ((lookup $version "LinstorController" $.Release.Namespace "").items | default list) -}}
    {{- end -}}
  {{- end -}}
  {{- if eq (len $controllers) 1 -}}
    {{- $controller := first $controllers -}}
    {{- $secret = $secret | default (dig "spec" "linstorHttpsClientSecret" "" $controller) -}}
    {{- $url := empty $secret | ternary "http://%s.%s.svc:3370" "https://%s.%s.svc:3371" -}}
    {{- $endpoint = $endpoint | default (printf $url $controller.metadata.name .Release.Namespace) -}}
  {{- end -}}
{{- end -}}
{{- $_ := set .Values.linstor "endpoint" $endpoint -}}
{{- $_ := set .Values.linstor "clientSecret" $secret -}}
{{- end }}
