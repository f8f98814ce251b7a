"""A second mutating webhook, which acts in one sandbox only. Control pods bypass the target, but not this one."""

import base64
import json
import secrets
from enum import StrEnum

import jsonpatch
import trustme

from podconform import (
    CONTROL_MANAGER,
    Admission,
    AdmissionResult,
    ApiError,
    Build,
    Environment,
    Image,
    Inconclusive,
    Json,
    Sandbox,
    Timeout,
    dig,
    eventually,
    expect,
    merge_values,
    name_of,
    precondition,
)
from podconform.common.objects import is_ready
from podconform.deploy.examples import FIXTURES
from podconform.deploy.tls.rotation import Pair
from podconform.pods.merge import merge_pods

# What the second webhook's program, podconform_fixtures/webhooks/neighbour.py, reads and writes.
NAME = "podconform-neighbour"
SCHEDULER = f"{NAME}-scheduler"
ACTION_ANNOTATION = "podconform.io/neighbour"
DONE = "podconform.io/neighbour-did"

_SOURCE = FIXTURES / "webhooks"
_IMAGE = Image(
    "podconform.local/neighbour",
    build=Build(_SOURCE, _SOURCE / "Dockerfile"),
    programs={"entrypoint": ("python", "-m", "podconform_fixtures.webhooks")},
)


class Position(StrEnum):
    """The start of a configuration's name, which sorts before or after any likely one."""

    BEFORE = "0-0"
    AFTER = "zzzz"


class Action(StrEnum):
    NOTHING = "nothing"
    ANNOTATION = "annotation"
    SIDECAR = "sidecar"
    SCHEDULER = "scheduler"


def asking_for(action: Action, pod: Json) -> Json:
    return merge_values(pod, {"metadata": {"annotations": {ACTION_ANNOTATION: str(action)}}})


def additions_for(action: str) -> Json:
    return dict(json.loads((_SOURCE / "neighbour.json").read_bytes()).get(action, {}))


def answer_as_neighbour(body: bytes) -> bytes:
    """What the second webhook's program answers, for a cluster that runs no pods."""
    review = json.loads(body)
    request = review.pop("request")
    action = dig(request, "object", "metadata", "annotations", ACTION_ANNOTATION)
    pod = merge_pods(request["object"], additions_for(action))
    patch = base64.b64encode(jsonpatch.make_patch(request["object"], pod).to_string().encode()).decode()
    response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
    return json.dumps(review | {"response": response}).encode()


class Neighbour:
    def __init__(self, environment: Environment, home: Sandbox) -> None:
        self._environment = environment
        self._client_config = environment.serve(answer_as_neighbour) or self._deploy(home)

    def _deploy(self, home: Sandbox) -> Json:
        ca = trustme.CA()
        self._environment.add_images({"podconform-neighbour": _IMAGE})
        secret, pod, service = self._environment.examples.load("neighbour/server")
        pair = Pair.issued_by(ca, f"{name_of(service)}.{home.namespace}.svc")
        home.create(secret | {"stringData": {"tls.crt": pair.certificate.decode(), "tls.key": pair.key.decode()}})
        home.create(service)
        self._environment.keep_webhooks_from(pod, home.namespace)
        home.create(pod, manager=CONTROL_MANAGER)
        eventually(
            "the second webhook",
            lambda: expect(is_ready(home.refresh(pod)), "it is not ready"),
            timeout=Timeout.ROLLOUT,
        )
        return {
            "service": {"name": name_of(service), "namespace": home.namespace},
            "caBundle": base64.b64encode(ca.cert_pem.bytes()).decode(),
        }

    @precondition()
    def join(self, admission: Admission, position: Position) -> None:
        """Act in the admission's sandbox until that is cleared. It is never reinvoked, so it mends no damage."""
        name = f"{position}-podconform-{secrets.token_hex(4)}"
        others = [name_of(configuration) for configuration in admission.subject.configurations()]
        edge = min if position == Position.BEFORE else max
        expect(edge([name, *others]) == name, f"cannot order a webhook {position.name.lower()} {', '.join(others)}")

        (configuration,) = self._environment.examples.load("neighbour/configuration")
        configuration["metadata"]["name"] = name
        configuration["webhooks"][0] |= {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": admission.sandbox.namespace}},
            "clientConfig": self._client_config,
        }
        admission.sandbox.create(configuration)

        def acts() -> None:
            marker = asking_for(Action.ANNOTATION, self._environment.examples.pod("plain"))
            made = self._environment.api.create(
                marker, admission.sandbox.namespace, dry_run=True, manager=CONTROL_MANAGER
            )
            expect(DONE in made["metadata"]["annotations"], "it was not called")

        eventually("the second webhook to act", acts, in_a_row=3, retry_on=(ApiError,))

    def submit(self, admission: Admission, pod: Json) -> list[AdmissionResult]:
        """The pod with each trigger. Once the neighbour has acted, the target may rightly leave it, or not see it."""
        results = [admission.submit(admission.held(pod, part)) for part in self._environment.target.mutated_pods]
        for result in results:
            if result.calls.made:
                admission.expect_answered(result.calls)
        return results

    def expect_kept(self, result: AdmissionResult, action: Action) -> None:
        if dig(result.control, "metadata", "annotations", DONE) != action:
            raise Inconclusive("the second webhook missed the control pod")
        lost = _work_in(result.control) - _work_in(result.stored)  # damage, whatever the target owns
        expect(not lost, f"{result.webhook} undid the work of another webhook: {', '.join(sorted(lost))}")
        result.assert_intact()


def _work_in(pod: Json) -> set[str]:
    lists = {key: pod["spec"].get(key, []) for key in ("containers", "initContainers", "volumes")}
    work = {f"spec.{key}[{item['name']}]" for key in lists for item in lists[key] if item["name"].startswith(NAME)}
    done = dig(pod, "metadata", "annotations", DONE)
    return work | ({f"metadata.annotations[{DONE}]={done}"} if done else set())
