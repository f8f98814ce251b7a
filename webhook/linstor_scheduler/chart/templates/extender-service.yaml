{{- if .Values.extender.service.enabled }}
{{- $this := dict "root" . "component" "scheduler" "name" (include "linstor-scheduler.extenderName" .) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "linstor-scheduler.metadata" $this | nindent 2 }}
spec:
  # With the component, because the oldest layout's webhook pods have the scheduler's other labels.
  selector:
    {{- include "linstor-scheduler.podLabels" $this | nindent 4 }}
  ports:
    # By number, because upstream's pods, which serve until the rollout ends, do not name the port.
    - {name: http, protocol: TCP, port: 8099, targetPort: 8099}
{{- if .Values.extender.service.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "linstor-scheduler.metadata" $this | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "linstor-scheduler.podLabels" $this | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 8099}]
      from: {{ toJson .Values.extender.service.networkPolicy.from }}
    # Health and metrics stay open, as they are without this policy.
    - ports: [{protocol: TCP, port: 8098}, {protocol: TCP, port: 10259}]
{{- end }}
{{- end }}
