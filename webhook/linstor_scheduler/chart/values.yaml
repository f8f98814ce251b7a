# Scheduler pods. One leads, the others stand by.
replicaCount: 1

linstor:
  # One controller URL, or several separated by commas. Required, unless the release's namespace has a
  # LinstorController of Piraeus Operator v1.
  endpoint: ""
  # A Secret with tls.crt, tls.key and ca.crt, for a controller that wants a client certificate.
  clientSecret: ""
  # Send a token or password to an http:// controller too.
  allowPlaintextCredentials: false

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    pullPolicy: IfNotPresent
    # Empty: the cluster's version as vX.Y.Z.
    tag: ""
    # Stands in for the cluster's version, for tools that render without a cluster.
    compatibleKubernetesRelease: ""
  args: []
  # How long kube-scheduler waits for the extender. It must be more than extender.timeoutSeconds.
  extenderTimeoutSeconds: 3
  securityContext: &restricted-container
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
  resources:
    requests: {cpu: 100m, memory: 128Mi}

extender:
  image:
    # A placeholder: build the image and name your registry here.
    repository: registry.example/linstor-scheduler
    pullPolicy: IfNotPresent
    # Empty: the chart's appVersion.
    tag: ""
  # A point of the extender's score counts weight x 10. kube-scheduler's own plugins add up to less than 2,000,
  # so at 200 they only break ties between nodes that are equally near the data.
  weight: 200
  # The extender answers within this time, with what LINSTOR has said by then.
  timeoutSeconds: 2.5
  # Log every decision.
  verbose: false
  extraEnv: []
  securityContext: *restricted-container
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    # The server stays within 256 MiB. A larger request of yours lifts this limit.
    limits: {memory: 320Mi}
  # Lets another scheduler call the extender, at http://<fullname>-extender.<namespace>.svc:8099.
  service:
    enabled: false
    # The extender has no authentication, so only these peers may call it.
    networkPolicy:
      enabled: true
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}

# The scheduler's pods only.
podSecurityContext: &restricted-pod
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
# Empty: replicas prefer different nodes.
affinity: {}
# One with no labelSelector counts the workload's own pods.
topologySpreadConstraints: []
extraVolumes: []
# Mounted in both containers.
extraVolumeMounts: []
podDisruptionBudget:
  # Set minAvailable or maxUnavailable. With neither, maxUnavailable is 1.
  enabled: true
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 3
  targetCPUUtilizationPercentage: 80
serviceAccount:
  create: true
  name: ""
  # Also put on the webhook's ServiceAccount.
  annotations: {}

# Both workloads.
nameOverride: ""
fullnameOverride: ""
imagePullSecrets: []
podAnnotations: {}
podLabels: {}
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
rbac:
  create: true
# For Prometheus Operator.
podMonitor:
  enabled: false
  # Also make a PrometheusRule with alerts.
  rules: true
  # Of both objects, for a Prometheus that selects them by label.
  labels: {}

# The webhook that sets schedulerName on pods with LINSTOR storage.
admission:
  enabled: false
  replicaCount: 2
  # repository, tag and pullPolicy each default to extender.image.
  image: {}
  # The CSI driver that counts as LINSTOR, for the extender too.
  driver: linstor.csi.linbit.com
  failurePolicy: Ignore
  timeoutSeconds: 5
  verbose: false
  # kube-system and the release's namespace are always excluded as well.
  namespaceSelector: {}
  objectSelector: {}
  # Annotations of the MutatingWebhookConfiguration, for a CA injector of your own.
  webhookAnnotations: {}

  # cert-manager, helm, or "" for a Secret of your own.
  createTLS: cert-manager
  tls:
    # Empty: <fullname>-admission-tls.
    secretName: ""
    # The CA of your own Secret, as PEM or base64 of PEM.
    caBundle: ""
    certManager:
      # Of the CA's key. With Never, a renewed CA still verifies the certificate being served.
      rotationPolicy: Never
      # An issuer of your own, as name, kind and group, in place of the chart's CA. It must fill in ca.crt.
      issuerRef: {}

  serviceAccount:
    create: true
    name: ""
  podDisruptionBudget:
    enabled: true
  podSecurityContext: *restricted-pod
  securityContext: *restricted-container
  resources:
    # On a busy node the CPU request is all that the webhook gets. With too little, a burst's calls time out.
    requests: {cpu: 150m, memory: 128Mi}
    limits: {memory: 320Mi}
  affinity: {}
  topologySpreadConstraints: []
  extraVolumes: []
  extraVolumeMounts: []
