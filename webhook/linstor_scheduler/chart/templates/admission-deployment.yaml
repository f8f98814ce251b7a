{{- if .Values.admission.enabled }}
{{- $admission := .Values.admission }}
{{- $this := dict "root" . "component" "admission" "name" (include "linstor-scheduler.admissionDeploymentName" .) "values" $admission }}
{{- $tls := include "linstor-scheduler.tls" . | fromJson }}
{{- $image := merge (dict) ($admission.image | default dict) .Values.extender.image }}
{{- /* A new mode or a certificate that Helm made rolls the pods, which is quicker than the kubelet's refresh. */}}
{{- $checksum := print $tls.mode (dig "data" "tls.crt" "" $tls) | sha256sum }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "linstor-scheduler.metadata" $this | nindent 2 }}
spec:
  replicas: {{ int $admission.replicaCount }}
  {{- include "linstor-scheduler.rollout" . | nindent 2 }}
  selector:
    matchLabels:
      {{- include "linstor-scheduler.admissionSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "linstor-scheduler.podLabels" $this | nindent 8 }}
        {{- include "linstor-scheduler.servingLabel" . | nindent 8 }}
        {{- include "linstor-scheduler.usersLabels" . | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/tls" $checksum) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "linstor-scheduler.admissionAccount" . | quote }}
      {{- include "linstor-scheduler.podSettings" $this | nindent 6 }}
      containers:
        - name: linstor-scheduler-admission
          {{- include "linstor-scheduler.image" (dict "image" $image "defaultTag" .Chart.AppVersion) | nindent 10 }}
          command: [linstor-scheduler-admission]
          args:
            - --listen=:8080
            - --health-listen=:8081
            - {{ print "-scheduler=" (include "linstor-scheduler.fullname" .) | quote }}
            - {{ print "-driver=" $admission.driver | quote }}
            - -tls-cert-file=/etc/webhook/certs/tls.crt
            - -tls-key-file=/etc/webhook/certs/tls.key
            {{- if $admission.verbose }}
            - --verbose
            {{- end }}
          ports:
            - {name: https, containerPort: 8080}
            - {name: health, containerPort: 8081}
          {{- include "linstor-scheduler.probes" (dict "scheme" "HTTP" "port" "health" "readyPath" "/readyz") | nindent 10 }}
          {{- include "linstor-scheduler.containerSettings" $admission | nindent 10 }}
          volumeMounts:
            - {name: webhook-certs, mountPath: /etc/webhook/certs, readOnly: true}
            {{- range $admission.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: webhook-certs
          secret: {secretName: {{ quote $tls.secretName }}}
        {{- range $admission.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
