"""Installs the target with a certificate that its user made."""

import base64

import trustme

from podconform.core.objects import name_of
from podconform.core.target import placeholders
from podconform.core.target.model import Variant
from podconform.harness.environment import Environment
from podconform.harness.release import Release
from podconform.harness.tls.rotation import Pair

_SECRET = "podconform-own-tls"


def install_with_own_secret(environment: Environment) -> Release:
    release, values, ca = environment.new_release(), environment.target.variants[Variant.OWN_SECRET], trustme.CA()
    ca_bundle = _encoded(ca.cert_pem.bytes())
    release.known |= {placeholders.TLS_SECRET_NAME: _SECRET, placeholders.TLS_CA_BUNDLE: ca_bundle}
    rendered = environment.helm.template(release.name, release.namespace, release.chart_with(values))
    hostnames = [f"{name_of(obj)}.{release.namespace}.svc" for obj in rendered if obj["kind"] == "Service"]
    pair = Pair.issued_by(ca, *hostnames)
    data = {"tls.crt": _encoded(pair.certificate), "tls.key": _encoded(pair.key), "ca.crt": ca_bundle}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": _SECRET}, "type": "kubernetes.io/tls"}
    environment.api.create(secret | {"data": data}, release.namespace)
    release.install(values)
    return release


def _encoded(pem: bytes) -> str:
    return base64.b64encode(pem).decode()
