{{- $fullname := include "linstor-scheduler.fullname" . }}
{{- $this := dict "root" . "component" "scheduler" "name" $fullname "values" .Values }}
{{- $config := (include (print .Template.BasePath "/scheduler-config.yaml") . | fromYaml).data -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "linstor-scheduler.metadata" $this | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  {{- include "linstor-scheduler.rollout" . | nindent 2 }}
  selector:
    matchLabels:
      {{- include "linstor-scheduler.schedulerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "linstor-scheduler.podLabels" $this | nindent 8 }}
        {{- include "linstor-scheduler.usersLabels" . | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (toJson $config | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "linstor-scheduler.schedulerAccount" . | quote }}
      {{- include "linstor-scheduler.podSettings" $this | nindent 6 }}
      containers:
        - name: linstor-scheduler-extender
          {{- include "linstor-scheduler.image" (dict "image" .Values.extender.image "defaultTag" .Chart.AppVersion) | nindent 10 }}
          command: [linstor-scheduler-extender]
          args:
            {{- if .Values.extender.service.enabled }}
            - --listen=:8099
            {{- else }}
            # It has no authentication, and only kube-scheduler in the same pod calls it.
            - --listen=127.0.0.1:8099
            {{- end }}
            - --health-listen=:8098
            {{- include "linstor-scheduler.linstorArgs" . | nindent 12 }}
            - {{ print "-driver=" .Values.admission.driver | quote }}
            {{- if .Values.extender.verbose }}
            - --verbose
            {{- end }}
          {{- include "linstor-scheduler.linstorAccess" . | nindent 10 }}
          # The kubelet starts the next container when this hook ends. Else kube-scheduler, which starts faster, would
          # place waiting pods with no word from LINSTOR. The wait is bounded, so a broken extender cannot block it.
          lifecycle:
            postStart:
              exec:
                command:
                  - python
                  - -c
                  - |
                    import socket, time
                    for _ in range(150):
                        if socket.socket().connect_ex(("127.0.0.1", 8099)) == 0:
                            break
                        time.sleep(0.2)
          ports:
            - {name: extender, containerPort: 8099}
            - {name: health, containerPort: 8098}
          {{- include "linstor-scheduler.probes" (dict "scheme" "HTTP" "port" "health" "readyPath" "/readyz") | nindent 10 }}
          {{- include "linstor-scheduler.containerSettings" .Values.extender | nindent 10 }}
        - name: kube-scheduler
          {{- include "linstor-scheduler.image" (dict "image" .Values.scheduler.image "defaultTag" (include "linstor-scheduler.kubernetesRelease" .)) | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/scheduler-config/scheduler-config.yaml
            - --secure-port=10259
            {{- /* The flag is deprecated, and an unknown flag is fatal, so only releases known to have it get it. */}}
            {{- if semverCompare "<1.38.0" (include "linstor-scheduler.kubernetesRelease" .) }}
            # Try every pending pod again each 30 seconds, not 5 minutes. No event wakes one that waits to preempt.
            - --pod-max-in-unschedulable-pods-duration=1s
            {{- end }}
            {{- range .Values.scheduler.args }}
            - {{ quote . }}
            {{- end }}
          env:
            # For $(NAMESPACE) in scheduler.args.
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: scheduler, containerPort: 10259}
          {{- include "linstor-scheduler.probes" (dict "scheme" "HTTPS" "port" "scheduler" "readyPath" "/healthz") | nindent 10 }}
          {{- include "linstor-scheduler.containerSettings" .Values.scheduler | nindent 10 }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/scheduler-config, readOnly: true}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: scheduler-config
          configMap: {name: {{ quote $fullname }}}
        {{- with .Values.linstor.clientSecret }}
        - name: linstor-client
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
