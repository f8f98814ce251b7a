{{/*
The webhook's TLS as JSON: mode, secretName, caBundle and, in helm mode, the Secret's data and host.
Worked out once per render, because each call of genCA gives another CA.
*/}}
{{- define "linstor-scheduler.tls" -}}
{{- if not (hasKey . "admissionTLS") -}}
  {{- $mode := .Values.admission.createTLS | default "" -}}
  {{- $secretName := .Values.admission.tls.secretName | default (printf "%s-tls" (include "linstor-scheduler.admissionName" .)) -}}
  {{- $_ := set . "admissionTLS" (dict "mode" $mode "secretName" $secretName) -}}
  {{- if eq $mode "cert-manager" -}}
    {{- include "linstor-scheduler.requireApi" (list . "cert-manager.io/v1" "admission.createTLS is \"cert-manager\", but the cluster has no cert-manager: install it, or set admission.createTLS=helm") -}}
  {{- else if eq $mode "helm" -}}
    {{- include "linstor-scheduler.resolveHelmTLS" . -}}
  {{- else if eq $mode "" -}}
    {{- include "linstor-scheduler.resolveOwnTLS" . -}}
  {{- else -}}
    {{- fail (printf "admission.createTLS must be \"cert-manager\", \"helm\" or \"\" (your own Secret), not %q" $mode) -}}
  {{- end -}}
{{- end -}}
{{ toJson .admissionTLS }}
{{- end }}

{{- define "linstor-scheduler.resolveHelmTLS" -}}
{{- $tls := .admissionTLS -}}
{{- $name := include "linstor-scheduler.admissionName" . -}}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace -}}

{{- /* Helm cannot take over a Secret that cert-manager or the user left under our name, so ours goes beside it. */ -}}
{{- $secret := lookup "v1" "Secret" .Release.Namespace $tls.secretName -}}
{{- $besideName := printf "%s-helm" $tls.secretName -}}
{{- $beside := lookup "v1" "Secret" .Release.Namespace $besideName -}}
{{- $taken := and $secret (not (include "linstor-scheduler.owns" (dict "root" . "object" $secret))) -}}
{{- if or $taken (include "linstor-scheduler.owns" (dict "root" . "object" $beside)) -}}
  {{- $secret = $beside -}}
  {{- $_ := set $tls "secretName" $besideName -}}
{{- end -}}

{{- $data := pick ($secret.data | default dict) "ca.crt" "tls.crt" "tls.key" -}}
{{- $caBundle := get $data "ca.crt" -}}
{{- $issuedFor := dig "metadata" "annotations" "linstor-scheduler/issued-for" $host $secret -}}
{{- if or (ne (values $data | compact | len) 3) (ne $issuedFor $host) -}}
  {{- $ca := genCA (printf "%s-ca" $name) 3650 -}}
  {{- $leaf := genSignedCert $name nil (list $host) 3650 $ca -}}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) -}}
  {{- /* Running pods still serve the old certificate, so its CA stays trusted until the next upgrade. */ -}}
  {{- $caBundle = print $ca.Cert (include "linstor-scheduler.trustedCAs" .) | b64enc -}}
{{- end -}}
{{- $_ := merge $tls (dict "host" $host "data" $data "caBundle" $caBundle) -}}
{{- end }}

{{/* The PEM text that the API server trusts for this webhook now. */}}
{{- define "linstor-scheduler.trustedCAs" -}}
{{- range $mode := list "helm" "cert-manager" -}}
  {{- $name := include "linstor-scheduler.webhookConfigurationName" (dict "root" $ "mode" $mode) -}}
  {{- range (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" $name).webhooks -}}
    {{- .clientConfig.caBundle | default "" | b64dec -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "linstor-scheduler.resolveOwnTLS" -}}
{{- $tls := .admissionTLS -}}
{{- $given := .Values.admission.tls -}}
{{- $secret := lookup "v1" "Secret" .Release.Namespace $tls.secretName -}}
{{- if not (or $given.secretName $secret) -}}
  {{- fail "admission.createTLS is \"\" (your own Secret): set admission.tls.secretName to its name and admission.tls.caBundle to its CA" -}}
{{- end -}}
{{- /* Upstream's chart lets an outside controller patch the CA into its configuration, which we keep. */ -}}
{{- $configuration := include "linstor-scheduler.webhookConfigurationName" (dict "root" . "mode" "") -}}
{{- $isUpstreams := eq $configuration (include "linstor-scheduler.admissionName" .) -}}
{{- $wasPatched := and $isUpstreams (include "linstor-scheduler.trustedCAs" .) (not (include "linstor-scheduler.owns" (dict "root" . "object" $secret))) -}}
{{- if not (or $given.caBundle .Values.admission.webhookAnnotations $wasPatched) -}}
  {{- fail "admission.createTLS is \"\" (your own Secret): set admission.tls.caBundle to its CA, or name a CA injector in admission.webhookAnnotations" -}}
{{- end -}}
{{- $kept := eq (dig "metadata" "annotations" "helm.sh/resource-policy" "" $secret) "keep" -}}
{{- if and (include "linstor-scheduler.owns" (dict "root" . "object" $secret)) (not $kept) -}}
  {{- fail (printf "Helm made the Secret %s and would delete it in this upgrade: set admission.tls.secretName to a Secret of your own" $tls.secretName) -}}
{{- end -}}
{{- with $given.caBundle -}}
  {{- $pem := contains "-----BEGIN" . | ternary . (nospace . | b64dec) -}}
  {{- if contains "PRIVATE KEY-----" $pem -}}
    {{- fail "admission.tls.caBundle holds a private key: give only the CA's certificate" -}}
  {{- else if not (contains "-----BEGIN CERTIFICATE-----" $pem) -}}
    {{- fail "admission.tls.caBundle holds no certificate: give PEM text, or base64 of PEM text" -}}
  {{- end -}}
  {{- $_ := set $tls "caBundle" (trimPrefix "\ufeff" $pem | b64enc) -}}
{{- end -}}
{{- end }}
