{{- if .Values.admission.enabled }}
{{- $moved := (include "linstor-scheduler.handover" . | fromJson).moved }}
apiVersion: v1
kind: Service
metadata:
  {{- include "linstor-scheduler.metadata" (dict "root" . "component" "admission" "name" (include "linstor-scheduler.admissionName" .)) | nindent 2 }}
spec:
  selector:
    {{- include ($moved | ternary "linstor-scheduler.servingLabel" "linstor-scheduler.admissionSelector") . | nindent 4 }}
  ports:
    - {name: https, protocol: TCP, port: 443, targetPort: https}
    {{- if $moved }}
    - {name: https-webhook, protocol: TCP, port: {{ include "linstor-scheduler.webhookPort" . }}, targetPort: https}
    {{- end }}
{{- end }}
