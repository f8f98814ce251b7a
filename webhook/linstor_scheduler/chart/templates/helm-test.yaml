{{- /* Succeeds only if this release's scheduler places it, the image runs and LINSTOR answers it. */ -}}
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
    {{- include "linstor-scheduler.usersLabels" . | nindent 4 }}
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
      command: [linstor-scheduler-extender, --check]
      args:
        {{- include "linstor-scheduler.linstorArgs" . | nindent 8 }}
      {{- include "linstor-scheduler.linstorAccess" . | nindent 6 }}
      {{- include "linstor-scheduler.containerSettings" .Values.extender | nindent 6 }}
  {{- /* All but the first, which is kube-scheduler's configuration. */}}
  volumes: {{ (include (print .Template.BasePath "/scheduler-deployment.yaml") . | fromYaml).spec.template.spec.volumes | rest | toJson }}
