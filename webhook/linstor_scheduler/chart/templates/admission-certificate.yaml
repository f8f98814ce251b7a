{{- if .Values.admission.enabled }}
{{- $name := include "linstor-scheduler.admissionName" . }}
{{- $this := dict "root" . "component" "admission" }}
{{- $tls := include "linstor-scheduler.tls" . | fromJson }}
{{- if eq $tls.mode "helm" }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "linstor-scheduler.metadata" (set $this "name" $tls.secretName) | nindent 2 }}
  annotations:
    linstor-scheduler/issued-for: {{ $tls.host }}
data:
  {{- toYaml $tls.data | nindent 2 }}
{{- else if eq $tls.mode "cert-manager" }}
{{- $issuer := .Values.admission.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- /* A long-lived CA signs the leaf, so a renewal leaves the caBundle as it is and old and new leaf both verify. */}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "linstor-scheduler.metadata" (set $this "name" (print $name "-selfsigned")) | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "linstor-scheduler.metadata" (set $this "name" (print $name "-root-ca")) | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-root-ca
  secretName: {{ $name }}-root-ca
  duration: 43800h
  privateKey:
    rotationPolicy: {{ .Values.admission.tls.certManager.rotationPolicy }}
  issuerRef: {kind: Issuer, name: {{ $name }}-selfsigned}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "linstor-scheduler.metadata" (set $this "name" (print $name "-ca-issuer")) | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-root-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "linstor-scheduler.metadata" (set $this "name" (print $name "-cert")) | nindent 2 }}
spec:
  commonName: {{ $name }}
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  secretName: {{ quote $tls.secretName }}
  duration: 8760h
  privateKey:
    rotationPolicy: Always
  issuerRef: {{ $issuer | default (dict "kind" "Issuer" "name" (print $name "-ca-issuer")) | toJson }}
{{- end }}
{{- end }}
