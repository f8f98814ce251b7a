{{/* How the extender reaches LINSTOR. The pod of `helm test` has the same, so that it fails when the extender would. */}}

{{/* A flag that is off is left out, so that an image which lacks it still starts. */}}
{{- define "linstor-scheduler.linstorArgs" -}}
- --timeout={{ .Values.extender.timeoutSeconds | default 2.5 }}
{{- if .Values.linstor.allowPlaintextCredentials }}
- --allow-plaintext-credentials
{{- end }}
{{- end }}

{{- define "linstor-scheduler.linstorAccess" -}}
env:
  - {name: LS_CONTROLLERS, value: {{ quote .Values.linstor.endpoint }}}
  {{- if .Values.linstor.clientSecret }}
  - {name: LS_USER_CERTIFICATE_FILE, value: /etc/linstor-client/tls.crt}
  - {name: LS_USER_KEY_FILE, value: /etc/linstor-client/tls.key}
  - {name: LS_ROOT_CA_FILE, value: /etc/linstor-client/ca.crt}
  {{- end }}
  {{- range .Values.extender.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- if or .Values.linstor.clientSecret .Values.extraVolumeMounts }}
volumeMounts:
  {{- if .Values.linstor.clientSecret }}
  - {name: linstor-client, mountPath: /etc/linstor-client, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
