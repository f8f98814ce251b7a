# The cluster of `podconform run --provider kind`, which adds each version's feature gates and scales kubeadm's
# time-outs. kind skips a patch for a kubeadm API version that it does not use.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  apiServerAddress: 127.0.0.1
nodes:
  - role: control-plane
kubeadmConfigPatches:
  # A changed Secret reaches a pod at the kubelet's next sync: a minute away, by default.
  - |
    kind: KubeletConfiguration
    syncFrequency: 10s
  # No leader election: a lost lease ends the process whenever the API server is slow or restarts.
  # The grace periods keep nodes that exist only in the API, and so send no heartbeat, from being tainted.
  - |
    apiVersion: kubeadm.k8s.io/v1beta3
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        leader-elect: "false"
        node-monitor-grace-period: 24h
        node-startup-grace-period: 24h
    scheduler:
      extraArgs:
        leader-elect: "false"
  - |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        - {name: leader-elect, value: "false"}
        - {name: node-monitor-grace-period, value: 24h}
        - {name: node-startup-grace-period, value: 24h}
    scheduler:
      extraArgs:
        - {name: leader-elect, value: "false"}
