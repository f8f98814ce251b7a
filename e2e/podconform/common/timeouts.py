"""How many seconds the suite waits for what. `--timeout-scale` stretches each."""


class Timeout:
    ONE_TRY = 3  # for a scheduler that is known to run to try a pod once
    CACHE = 5  # for a program's cache to learn of an object
    ADMISSION = 10  # for the API server to follow a new configuration, policy or budget
    CALL = 10  # for a connection, a handshake, or an answer that needs no work
    CONTROLLER = 15  # for a controller or an operator to react
    SCHEDULING = 20
    DEFAULT = 30
    REQUEST = 45  # for the API server's answer, which may wait for several webhooks
    NEW_LEADER = 45  # for a new scheduler to win the lease, and then bind a pod
    COMMAND = 60
    WORK = 60  # for a short pod, a load or an issuer to get done
    ROLLOUT = 90  # for pods to become ready, or to stop within their grace period
    KUBELET_SYNC = 120  # for a Secret to reach a pod's volume, or a claim to be released
    SERVER = 120  # for a control plane's program or cert-manager to serve, or a cluster to go
    DRAIN = 180  # for every pod of a workload or a namespace to go, or a node to come up
    HELM = 180
    IMAGE_COPY = 300
    DOWNLOAD = 600
    BUILD = 1200  # of an image or a kind cluster, with all that it pulls
