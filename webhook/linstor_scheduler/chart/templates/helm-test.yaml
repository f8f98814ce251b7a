{{- /* Succeeds only if this release's scheduler places it and the image runs. */ -}}
{{- $fullname := include "linstor-scheduler.fullname" . -}}
apiVersion: v1
kind: Pod
metadata:
  # Upstream's name, so that this pod replaces one that its test left.
  name: "{{ $fullname | trunc 49 | trimSuffix "." }}-test-schedule"
  namespace: {{ quote .Release.Namespace }}
  # Not the scheduler's name, or its budget would count this pod.
  labels:
    app.kubernetes.io/name: linstor-scheduler-test
    app.kubernetes.io/instance: {{ quote .Release.Name }}
  annotations:
    helm.sh/hook: test
spec:
  schedulerName: {{ quote $fullname }}
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "linstor-scheduler.podSettings" (dict "root" . "component" "scheduler" "values" (pick .Values "podSecurityContext")) | nindent 2 }}
  containers:
    - name: test
      {{- include "linstor-scheduler.image" (dict "image" .Values.extender.image "defaultTag" .Chart.AppVersion) | nindent 6 }}
      command: [linstor-scheduler-extender, --help]
      {{- include "linstor-scheduler.containerSettings" .Values.extender | nindent 6 }}
