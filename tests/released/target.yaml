name: linstor-scheduler
chart: package:linstor_scheduler/chart

images:
  linstor-scheduler:
    build:
      context: package:linstor_scheduler
      wheels: package:linstor_scheduler/requirements.lock
    programs:
      linstor-scheduler-admission: [python, -m, linstor_scheduler.admission]
      linstor-scheduler-extender: [python, -m, linstor_scheduler.extender]

values:
  linstor:
    endpoint: ${linstor.endpoint}
  scheduler:
    image:
      repository: ${image.kube-scheduler.repository}
      tag: ${image.kube-scheduler.tag}
  extender:
    image:
      repository: ${image.linstor-scheduler.repository}
      tag: ${image.linstor-scheduler.tag}
  autoscaling:
    enabled: true
  admission:
    enabled: true
    createTLS: helm
    namespaceSelector:
      matchExpressions:
        - {key: example.com/no-linstor, operator: DoesNotExist}
    objectSelector:
      matchExpressions:
        - {key: example.com/no-linstor, operator: DoesNotExist}

features: [linstor-scheduling, cert-rotation, high-availability, multiple-releases, disruption-budgets, autoscaling]
owns: [/spec/schedulerName]

manifests: ["package:podconform_fixtures/targets/linstor-scheduler-storage.yaml"]
pods:
  mutated:
    # The kubelet skips a volume that no container mounts, so this pod runs with no CSI driver.
    - spec: {volumes: [{name: linstor-disk, csi: {driver: linstor.csi.linbit.com}}]}
    - spec: {volumes: [{name: linstor-disk, persistentVolumeClaim: {claimName: linstor-disk}}]}
  untouched:
    - spec: {volumes: [{name: other-disk, persistentVolumeClaim: {claimName: other-disk}}]}
  unseen:
    - spec: {volumes: [{name: scratch, emptyDir: {}}]}
exclusions:
  - namespaceLabels: {example.com/no-linstor: "true"}
  - podLabels: {example.com/no-linstor: "true"}

variants:
  fail-closed:
    admission: {failurePolicy: Fail}
  disabled:
    admission: {enabled: false}
  own-secret:
    admission:
      createTLS: ""
      tls: {secretName: "${tls.secretName}", caBundle: "${tls.caBundle}"}
  cert-manager:
    admission: {createTLS: cert-manager}
  extra-mounts:
    admission:
      extraVolumes:
        - {name: extra, emptyDir: {}}
      extraVolumeMounts:
        - {name: extra, mountPath: /extra-one}
        - {name: extra, mountPath: /extra-two}

upgradeFrom:
  overlapping-selectors:
    chart: package:podconform_fixtures/legacy-chart/overlapping-selectors
  chart-0.3.1:
    chart: package:podconform_fixtures/legacy-chart/0.3.1
