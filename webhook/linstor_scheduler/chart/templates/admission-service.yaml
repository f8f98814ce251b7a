{{- if .Values.admission.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "linstor-scheduler.metadata" (dict "root" . "component" "admission" "name" (include "linstor-scheduler.admissionName" .)) | nindent 2 }}
spec:
  selector:
    {{- include "linstor-scheduler.admissionSelector" . | nindent 4 }}
  ports:
    - {name: https, protocol: TCP, port: 443, targetPort: https}
{{- end }}
