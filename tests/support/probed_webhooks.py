"""Fixture webhooks for a probe to test: called directly, or served over TLS on loopback."""

import contextlib
import json

import trustme

from podconform.checks.probe.runner import Probe
from podconform.checks.probe.variants import ORDINARY_POD
from podconform.pods.given import GivenPods
from podconform.pods.merge import merge_pods
from podconform.reporting.checklist import checklist
from podconform.review.client import CallFailed
from podconform_fixtures.webhooks.certificates import Certificates
from podconform_fixtures.webhooks.correct import TRIGGER
from podconform_fixtures.webhooks.server import WebhookServer

from .loopback import running

TRIGGER_POD = merge_pods(ORDINARY_POD, {"metadata": {"labels": {TRIGGER: "true"}}})


def probe_directly(behaviour, owns, pods=(TRIGGER_POD,), denies=(), validator=None, **facts):
    """The findings and their text. `facts` are attributes of GivenPods."""

    def post(body):
        try:
            return json.dumps(behaviour(json.loads(body)["request"])).encode()
        except KeyError:
            raise CallFailed("HTTP 500") from None

    named = GivenPods({f"pod {n}": pod for n, pod in enumerate(pods, 1)})
    vars(named).update(facts)
    findings = Probe("the webhook", post, owns, denies=denies).run(named, validator)
    return findings, "\n".join(checklist(findings.results("the webhook")))


def write_certificates(folder, name="127.0.0.1"):
    ca = trustme.CA()
    leaf = ca.issue_cert(name)
    ca.cert_pem.write_to_path(folder / "ca.crt")
    leaf.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    leaf.private_key_pem.write_to_path(folder / "tls.key")
    return folder / "tls.crt", folder / "tls.key"


@contextlib.contextmanager
def served(behaviour, folder, name="127.0.0.1"):
    """The URL. The CA is `folder / "ca.crt"`."""
    with running(WebhookServer("127.0.0.1:0", behaviour, Certificates(*write_certificates(folder, name)))) as port:
        yield f"https://127.0.0.1:{port}/mutate"
