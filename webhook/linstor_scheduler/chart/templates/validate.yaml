{{- /* Mistakes that the schema cannot explain. Helm renders in reverse order of name, so this file comes first. */ -}}

{{- include "linstor-scheduler.resolveValues" . }}

{{- if not (.Values.linstor.endpoint | default "" | trim) }}
  {{- fail "set linstor.endpoint to the LINSTOR controller's URL, such as http://linstor-controller.piraeus-datastore.svc:3370" }}
{{- end }}

{{- $release := include "linstor-scheduler.kubernetesRelease" . }}
{{- if semverCompare "<1.29.0" $release }}
  {{- fail (printf "this chart needs Kubernetes 1.29 or later, not %s: check scheduler.image.compatibleKubernetesRelease, or give `helm template` --kube-version" $release) }}
{{- end }}

{{- range $key, $image := dict "extender" .Values.extender.image "admission" .Values.admission.image }}
  {{- if hasSuffix "piraeusdatastore/linstor-scheduler-extender" (dig "repository" "" ($image | default dict)) }}
    {{- fail (printf "%s.image names upstream's image, whose programs lack the flags that this chart passes: set its repository and tag to your build of this project's image" $key) }}
  {{- end }}
{{- end }}

{{- range $key, $budget := dict "podDisruptionBudget" .Values.podDisruptionBudget "admission.podDisruptionBudget" .Values.admission.podDisruptionBudget }}
  {{- if not (or (kindIs "invalid" $budget.minAvailable) (kindIs "invalid" $budget.maxUnavailable)) }}
    {{- fail (printf "%s has both minAvailable and maxUnavailable: set one of them to null" $key) }}
  {{- end }}
{{- end }}

{{- range list "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "linstor-scheduler/service" }}
  {{- if hasKey ($.Values.podLabels | default dict) . }}
    {{- fail (printf "podLabels cannot set %s, by which the chart selects its pods" .) }}
  {{- end }}
{{- end }}

{{- with .Values.autoscaling }}
  {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
    {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
  {{- end }}
{{- end }}

{{- /* Upstream's extender listens on every address, so a Service of anyone's could reach it. */}}
{{- $extender := include "linstor-scheduler.extenderName" . }}
{{- if and (not .Values.extender.service.enabled) (lookup "v1" "Service" .Release.Namespace $extender) }}
  {{- $scheduler := lookup "apps/v1" "Deployment" .Release.Namespace (include "linstor-scheduler.fullname" .) }}
  {{- if and $scheduler (not (toJson $scheduler.spec | contains "--listen=")) }}
    {{- fail (printf "the Service %s would stop reaching the extender, and its callers would lose data locality: set extender.service.enabled=true, or delete that Service" $extender) }}
  {{- end }}
{{- end }}

{{- if .Values.admission.enabled }}
  {{- if not (or .Values.admission.serviceAccount.create .Values.admission.serviceAccount.name) }}
    {{- fail "admission.serviceAccount.create is false: set admission.serviceAccount.name" }}
  {{- end }}
  {{- if eq (include "linstor-scheduler.admissionAccount" .) (include "linstor-scheduler.schedulerAccount" .) }}
    {{- fail "the webhook must not share the scheduler's ServiceAccount, which may bind and delete pods: change admission.serviceAccount.name" }}
  {{- end }}
{{- end }}
