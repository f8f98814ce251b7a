"""The keys, tokens and kubeconfigs of one control plane."""

import json
import secrets
from pathlib import Path

import trustme

from podconform.cluster.embedded.layout import API_SERVICE_ADDRESS, kubeconfig_for, service_names
from podconform.cluster.embedded.ports import LOOPBACK

_USERS = {
    "admin": "podconform",
    "kube-controller-manager": "system:kube-controller-manager",
    "kube-scheduler": "system:kube-scheduler",
}


def write_credentials(folder: Path, server: str) -> None:
    """ECDSA keys, because RSA ones take a noticeable part of a start-up to make."""
    authority = trustme.CA(key_type=trustme.KeyType.ECDSA)
    authority.cert_pem.write_to_path(folder / "ca.crt")
    authority.private_key_pem.write_to_path(folder / "ca.key")
    in_cluster = [API_SERVICE_ADDRESS, "kubernetes", *service_names("default", "kubernetes")]
    serving = authority.issue_cert(LOOPBACK, "localhost", *in_cluster)
    serving.cert_chain_pems[0].write_to_path(folder / "serving.crt")
    serving.private_key_pem.write_to_path(folder / "serving.key")
    authority.issue_cert("service-accounts").private_key_pem.write_to_path(folder / "service-accounts.key")

    tokens = {name: secrets.token_hex(24) for name in _USERS}
    rows = [f"{tokens[name]},{user},{name},system:masters\n" for name, user in _USERS.items()]
    (folder / "tokens.csv").write_text("".join(rows))
    for name, token in tokens.items():
        kubeconfig = folder / f"{name}.kubeconfig"
        kubeconfig.touch(mode=0o600)
        kubeconfig.write_text(json.dumps(kubeconfig_for(server, folder / "ca.crt", {"token": token})))
