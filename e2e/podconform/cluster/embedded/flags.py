"""How each process of the control plane is started. Paths are relative to its folder."""

from podconform.cluster.embedded.layout import EGRESS_SOCKET, SERVICE_RANGE
from podconform.cluster.embedded.ports import LOOPBACK
from podconform.cluster.webhook_calls import DISABLED_METRICS
from podconform.core.objects import Json
from podconform.core.versions import Version

# etcd has no password, so it listens on sockets in our private folder. It wants their names to look like host:port.
ETCD_SOCKET = "etcd:1"
_ETCD_PEER = "unix://etcd-peer:1"

# Sends the API server's calls to Services and pods through the node stand-in.
EGRESS_SELECTOR: Json = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": "cluster",
            "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": EGRESS_SOCKET}}},
        }
    ],
}


def etcd() -> list[str]:
    return [
        "--data-dir=etcd",
        f"--listen-client-urls=unix://{ETCD_SOCKET}",
        f"--advertise-client-urls=unix://{ETCD_SOCKET}",
        f"--listen-peer-urls={_ETCD_PEER}",
        f"--initial-advertise-peer-urls={_ETCD_PEER}",
        f"--initial-cluster=default={_ETCD_PEER}",
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--unsafe-no-fsync",
        "--enable-grpc-gateway=false",
        "--logger=zap",
        "--log-level=error",
    ]


def api_server(version: Version, port: int) -> list[str]:
    return [
        f"--etcd-servers=unix://{ETCD_SOCKET}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=serving.crt",
        "--tls-private-key-file=serving.key",
        "--token-auth-file=tokens.csv",
        "--client-ca-file=ca.crt",  # a chart's kube-scheduler looks this and the next two up
        "--requestheader-client-ca-file=ca.crt",
        "--requestheader-allowed-names=front-proxy",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        "--service-account-key-file=service-accounts.key",
        "--service-account-signing-key-file=service-accounts.key",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--egress-selector-config-file=egress.json",
        "--enable-aggregator-routing",
        "--allow-privileged",  # as on kind, for a pod's spec; nothing runs with privileges
        "--disable-admission-plugins=TaintNodesByCondition",  # only nodelifecycle would lift its taint
        "--profiling=false",
        f"--disabled-metrics={DISABLED_METRICS}",
        *_gates(version),
    ]


def controller_manager(version: Version) -> list[str]:
    return [
        "--kubeconfig=kube-controller-manager.kubeconfig",
        "--controllers=*,-nodelifecycle",  # no node here sends heartbeats
        "--root-ca-file=ca.crt",
        "--cluster-signing-cert-file=ca.crt",  # some webhooks get their certificate by a CertificateSigningRequest
        "--cluster-signing-key-file=ca.key",
        "--service-account-private-key-file=service-accounts.key",
        "--flex-volume-plugin-dir=flex-volumes",
        *_client_of_the_api(version),
    ]


def scheduler(version: Version) -> list[str]:
    return ["--kubeconfig=kube-scheduler.kubeconfig", *_client_of_the_api(version)]


def _client_of_the_api(version: Version) -> list[str]:
    return ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000", *_gates(version)]


def _gates(version: Version) -> list[str]:
    return [f"--feature-gates={name}={str(on).lower()}" for name, on in version.feature_gates.items()]
