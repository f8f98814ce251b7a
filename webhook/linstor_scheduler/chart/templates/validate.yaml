{{- /* Mistakes that the schema cannot explain. Helm renders in reverse order of name, so this file comes first. */ -}}

{{- if not (pick .Values "priorityClassName" "extraVolumes" "extraVolumeMounts") }}
  {{- fail "--reuse-values brought the defaults of an older chart, which do not suit this one: use --reset-then-reuse-values" }}
{{- end }}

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

{{- with .Values.autoscaling }}
  {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
    {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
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
