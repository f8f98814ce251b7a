{{- if .Values.admission.enabled }}
{{- $admission := .Values.admission }}
{{- $name := include "linstor-scheduler.admissionName" . }}
{{- $tls := include "linstor-scheduler.tls" . | fromJson }}
{{- $annotations := deepCopy ($admission.webhookAnnotations | default dict) }}
{{- if eq $tls.mode "cert-manager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s-cert" .Release.Namespace $name) }}
{{- end }}
{{- $namespaces := $admission.namespaceSelector | default dict }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "linstor-scheduler.webhookConfigurationName" (dict "root" . "mode" $tls.mode) | quote }}
  labels:
    {{- include "linstor-scheduler.labels" (dict "root" . "component" "admission") | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  - name: linstor-scheduler-admission.linbit.com
    admissionReviewVersions: [v1]
    sideEffects: None
    matchPolicy: Equivalent
    # A later webhook may add a LINSTOR volume.
    reinvocationPolicy: IfNeeded
    failurePolicy: {{ $admission.failurePolicy }}
    timeoutSeconds: {{ int $admission.timeoutSeconds }}
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, port: {{ include "linstor-scheduler.webhookPort" . }}, path: /mutate}
      {{- with $tls.caBundle }}
      caBundle: {{ quote . }}
      {{- end }}
    rules:
      - operations: [CREATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        scope: Namespaced
    namespaceSelector:
      {{- with $namespaces.matchLabels }}
      matchLabels: {{ toJson . }}
      {{- end }}
      matchExpressions:
        # With the webhook down, the pods that bring it back must still be created.
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
        {{- range $namespaces.matchExpressions }}
        - {{ toJson . }}
        {{- end }}
    {{- with $admission.objectSelector }}
    objectSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    matchConditions:
      - name: has-storage
        expression: >-
          has(object.spec.volumes) &&
          object.spec.volumes.exists(v, has(v.persistentVolumeClaim) || has(v.csi) || has(v.ephemeral))
      - name: not-a-mirror-pod
        expression: >-
          !has(object.metadata.annotations) || !('kubernetes.io/config.mirror' in object.metadata.annotations)
{{- end }}
