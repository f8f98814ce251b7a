import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress

import pytest
import trustme

from podconform import (
    Admission,
    ApiError,
    Capability,
    Environment,
    Examples,
    Fate,
    Feature,
    Findings,
    Inconclusive,
    Json,
    Outages,
    Release,
    Sandbox,
    Target,
    Timeout,
    Trait,
    Unsupported,
    Variant,
    dig,
    eventually,
    merge_values,
    name_of,
    requires,
    steady_load,
    title_of,
    with_overlay,
)
from podconform.checks.availability.bad_requests import DirectCaller, bad_requests, webhook_and_its_pod
from podconform.checks.availability.replicas import expect_each_serves, values_for_two
from podconform.common.errors import NotRun, NotRunCause
from podconform.common.objects import labels_of
from podconform.common.selectors import NAME_LABEL
from podconform.common.text import reasons_under
from podconform.deploy.bypass import only
from podconform.deploy.sandbox import relabel
from podconform.deploy.tls.cert_manager import Renewal, has_cert_manager
from podconform.deploy.tls.certificates import Backend, backends_of
from podconform.deploy.tls.rotation import Pair, rotations_of
from podconform.engine.load import burst
from podconform.kube.api import Api, Denial, FailedCall
from podconform.kube.workloads import Restarts, wait_until_evictable
from podconform.pods.diff import diff_pods
from podconform.review.hooks import fails_closed, selects
from podconform.target import placeholders
from podconform.target.survey import expect_shown, uses_cert_manager

WARN_UNLESS_RESTRICTED = {"pod-security.kubernetes.io/warn": "restricted"}

_SECRET = "podconform-own-tls"

pytestmark = requires(Trait.INSTALLED)


def security_violations(sandbox: Sandbox, pod: Json) -> list[str]:
    """Pod Security admission's warnings about a pod or template, by the labels of the sandbox."""
    template = {"metadata": {"annotations": pod["metadata"].get("annotations")}, "spec": pod["spec"]}
    body = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "judged"}, "template": template}
    path = sandbox.api.path("PodTemplate", None, sandbox.namespace)
    warnings = sandbox.api.request("POST", path, body, query={"dryRun": "All"}).warnings
    return [found[0].replace('\\"', '"') for text in warnings if (found := re.search(r'would violate.*(?="$)', text))]


def without_account(trigger: Json) -> Json:
    """For a namespace that lacks the target's `manifests`, where a pod that names their account is invalid."""
    spec = {key: value for key, value in trigger.get("spec", {}).items() if not key.startswith("serviceAccount")}
    return trigger | {"spec": spec}


def refusal_of(api: Api, pod: Json, namespace: str) -> str | None:
    """Why a webhook keeps this pod from being created, if one does."""
    try:
        api.create(pod, namespace, dry_run=True)
    except ApiError as error:
        if isinstance(error, Denial | FailedCall):
            return str(error)
        if error.status in (400, 403, 404, 422):
            raise Inconclusive(f"the target's trigger is not valid in {namespace}: {error}") from None
        raise
    return None


def unprobed_server(backend: Backend) -> str | None:
    """The container that declares the port. If none does, a probe on any may be the server's."""
    every = backend.pod["spec"]["containers"] + backend.pod["spec"].get("initContainers", [])
    servers = [c for c in every if any(port["containerPort"] == backend.port for port in c.get("ports", []))] or every
    return None if any(c.keys() & {"readinessProbe", "startupProbe"} for c in servers) else str(servers[0]["name"])


def require_a_rollout(workload: Json) -> None:
    strategy = dig(workload, "spec", "updateStrategy", default={})
    if strategy.get("type") == "OnDelete":
        raise Unsupported(f"{title_of(workload)} has the update strategy OnDelete, and so no rolling restart")
    if dig(workload, "status", "desiredNumberScheduled") == 1 and not dig(strategy, "rollingUpdate", "maxSurge"):
        raise Inconclusive(f"{title_of(workload)} runs on one node here, so no other pod can serve while it restarts")


def failing_closed(environment: Environment) -> Release:
    if Variant.FAIL_CLOSED in environment.target.variants:
        return environment.install(environment.target.variants[Variant.FAIL_CLOSED])
    release = environment.shared_release()  # its pods may register the webhook, so its source need not show it
    if not any(map(fails_closed, release.webhooks())):
        raise Unsupported("no webhook for pods has `failurePolicy: Fail`, and no `fail-closed` variant sets it")
    return release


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


@pytest.fixture
def cert_manager(environment: Environment) -> Iterator[None]:
    if Variant.CERT_MANAGER not in environment.target.variants and not uses_cert_manager(environment.installer.objects):
        raise Unsupported("the release has no Certificate of cert-manager, and no `cert-manager` variant gives it one")
    if Capability.DISPOSABLE not in environment.cluster.capabilities and not has_cert_manager(environment):
        raise NotRun("the cluster has no cert-manager, and is not ours to add one to", NotRunCause.PROVIDER)
    with environment.cert_manager():
        yield


def test_unseen_pods_never_reach_the_webhook(target: Target, admission: Admission, examples: Examples) -> None:
    """An unseen pod, by default one with no labels, MUST NOT reach the webhook."""
    home = admission.environment.api.get("Namespace", admission.sandbox.namespace)
    if not target.unseen_pods and any(selects(webhook, home, {}) for webhook in admission.release.for_new_pods()):
        raise Unsupported("a webhook's selectors match even a pod with no labels, and `pods.unseen` names no other")
    admission.mutate(examples.pod("plain"))

    for part in target.unseen_pods or ({},):
        result = admission.submit(admission.held(examples.pod("plain"), part), owns=())

        assert not result.calls.made, f"{admission.webhook} was called for a pod with {part}"


@requires(Trait.WEBHOOK)
def test_unrelated_pods(environment: Environment, admission: Admission, examples: Examples, findings: Findings) -> None:
    """A plain pod in a plain namespace SHOULD NOT be refused, or depend on a webhook that leaves it."""
    admission.mutate(examples.pod("plain"))
    home = Sandbox(environment.api, environment.run_id).namespace
    pod = merge_values(examples.pod("plain"), {"metadata": {"namespace": home}})

    trials = admission.trial([("a pod with no labels, in a namespace with none", pod)])

    advice = "Unless it is for every pod, have a selector or a match condition pick its own."
    if invalid := trials.reasons(Fate.LEFT_OUT):
        raise Inconclusive(reasons_under("the cluster refuses:", invalid))
    if refused := trials.reasons(Fate.DENIED, Fate.UNEXPLAINED, Fate.REFUSED):
        findings.warn(reasons_under(f"{admission.webhook} keeps out such a pod. {advice}", refused))
    failed = trials.reasons(Fate.UNANSWERED)
    assert not failed, reasons_under(f"With {admission.webhook} in the path, valid pods fail:", failed)
    called = [w["name"] for w in admission.release.webhooks() if fails_closed(w) and trials.calls.by_name[w["name"]]]
    for name, result in trials.admitted:
        for hook in called:
            if not diff_pods(result.control, environment.api.create(pod, dry_run=True, manager=only(hook))):
                findings.warn(f"Under `Fail`, {hook} is called for {name}, and leaves it as it is. {advice}")


@requires(Trait.WEBHOOK)
def test_pods_are_restricted(
    environment: Environment, release: Release, examples: Examples, findings: Findings
) -> None:
    """The chart's pods SHOULD meet the Pod Security level `restricted`."""
    sandbox = environment.new_sandbox(WARN_UNLESS_RESTRICTED)
    if not security_violations(sandbox, examples.pod("plain")):
        raise Inconclusive("the cluster's Pod Security admission is off, or exempts us")

    for workload in release.workloads():
        for violation in security_violations(sandbox, workload["spec"]["template"]):
            findings.warn(f"the pods of {title_of(workload)} {violation}")


def test_budgets_allow_a_drain(release: Release, target: Target) -> None:
    """A healthy release's budgets MUST allow evicting any one pod."""
    expect_shown(Feature.DISRUPTION_BUDGETS, target, release.manifest)

    for pod in release.pods():
        wait_until_evictable(release.api, pod)


@requires(Trait.WEBHOOK)
def test_survives_bad_requests(
    environment: Environment, admission: Admission, examples: Examples, findings: Findings
) -> None:
    """After a malformed review, a wrong path or an over-size body, the server MUST still serve, with no restart."""
    release, namespace = admission.release, admission.sandbox.namespace
    webhook, pod = webhook_and_its_pod(admission)
    caller = DirectCaller(environment.cluster, webhook, backends_of(environment.cluster, webhook)[0])
    admission.mutate(examples.pod("plain"))
    caller.require_an_answer(pod, namespace)

    with release.disturbed():
        restarts = Restarts(release.pods)
        for request in bad_requests(pod, namespace, caller.version):
            findings.note(f"{request.title}: {caller.send(request)}")
            reason = caller.why_not_admitted(pod, namespace)
            assert not reason, f"after {request.title}, {admission.webhook} did not answer a good review: {reason}"
        assert not restarts.since_then(), f"these pods restarted: {restarts.since_then()}"


def test_burst(admission: Admission, findings: Findings) -> None:
    """Each of 1,000 pods, created 50 at a time, MUST be mutated."""
    burst(admission, pods=1000, concurrency=50, findings=findings)


@requires(Trait.WEBHOOK)
def test_every_replica_serves(environment: Environment, admission: Admission, findings: Findings) -> None:
    """With a lone pod scaled to two, the `caBundle` MUST verify each replica, and every pod MUST be mutated."""
    release, cluster = admission.release, environment.cluster
    if not release.workloads():
        raise Unsupported("the target has only bare pods, which cannot be scaled")
    outages = Outages(cluster, release)

    try:
        with outages.scaled_to_two() as trouble:
            replicas = expect_each_serves(admission, findings)
    except AssertionError as fault:
        if not (values := values_for_two(environment, release, outages.webhook_workloads)):
            raise
        expect_each_serves(Admission(environment, environment.install(values), environment.new_sandbox()), findings)
        findings.warn(f"Two replicas work by the values {json.dumps(values)}, but not by `kubectl scale`: {fault}")
        return

    if trouble:
        findings.warn(f"it cannot have a second replica: {trouble}")
    elif replicas < 2:
        raise Unsupported("its one pod is a DaemonSet's, which cannot be scaled")


@requires(Trait.WEBHOOK)
def test_own_namespace_labelled(
    environment: Environment, admission: Admission, examples: Examples, findings: Findings
) -> None:
    """Under `Fail`, its own pods SHOULD NOT need the webhook once its namespace is labelled as any other."""
    api, release, target = environment.api, admission.release, environment.target
    closed = [w["name"] for w in release.webhooks() if fails_closed(w) or Variant.FAIL_CLOSED in target.variants]
    opt_ins = [{k: v for k, v in group.namespace_labels.items() if k != NAME_LABEL} for group in target.all_triggers]
    if not closed or not any(opt_ins):
        raise Unsupported("no label makes a namespace opt in" if closed else "no webhook for pods has `Fail`")
    admission.mutate(examples.pod("plain"))
    workloads, own = Outages(environment.cluster, release).webhook_workloads, api.get("Namespace", release.namespace)

    for labels in filter(None, opt_ins):
        relabel(api, own, labels_of(own) | labels)
        try:
            for workload in workloads:
                before = admission.count()
                with suppress(ApiError):
                    pod = with_overlay(examples.pod("plain") | workload["spec"]["template"], {})
                    api.create(pod, release.namespace, dry_run=True)
                if called := [name for name in closed if (admission.count() - before).by_name[name]]:
                    findings.warn(
                        f"In a namespace labelled {labels}, a pod of {title_of(workload)} needs {called[0]}, so under"
                        " `Fail` it could never come back. Rule its pods or its namespace out in a selector."
                    )
        finally:
            relabel(api, api.get("Namespace", release.namespace), labels_of(own))


@requires(Trait.WEBHOOK)
def test_rolling_restart(environment: Environment, admission: Admission, findings: Findings) -> None:
    """A rolling restart of the webhook MUST miss no pod, and its pods SHOULD have a readiness probe."""
    if not admission.release.workloads():
        assert Feature.HIGH_AVAILABILITY not in environment.target.features, "bare pods are not highly available"
        raise Unsupported("the target has only bare pods, which have no rolling restart")
    outages = Outages(environment.cluster, admission.release)
    for workload in outages.webhook_workloads:
        require_a_rollout(workload)
    backends = (each for hook in admission.release.webhooks() for each in backends_of(environment.cluster, hook))
    if unprobed := next(filter(None, map(unprobed_server, backends)), None):
        findings.warn(f"the container {unprobed} has no readiness probe, so a new pod gets calls before it listens")

    with steady_load(admission, findings):
        outages.restart_webhook()


@requires(Capability.API_RESTART, Trait.WEBHOOK)
def test_api_server_restart(environment: Environment, admission: Admission) -> None:
    """After an API server restart pods MUST be mutated again, and routed by current claims."""
    extensions = [extension.across_api_restart(admission) for extension in environment.extensions.values()]

    def advance_extensions() -> None:
        for steps in extensions:
            next(steps, None)

    advance_extensions()
    with Outages(environment.cluster, admission.release).webhook_blind():
        environment.cluster.restart_api_server()
        advance_extensions()

    eventually(
        "the webhook to recover",
        lambda: burst(admission, pods=10, concurrency=5),
        timeout=Timeout.ROLLOUT,
        retry_on=(Inconclusive,),
    )
    advance_extensions()


@requires(Capability.DISPOSABLE, Trait.WEBHOOK)
def test_no_deadlock_when_failing_closed(environment: Environment, target: Target, examples: Examples) -> None:
    """Under `Fail` with no webhook pod, kube-system's pods and its own MUST still be created."""
    release = failing_closed(environment)
    admission, outages = (
        Admission(environment, release, environment.new_sandbox()),
        Outages(environment.cluster, release),
    )
    admission.mutate(examples.pod("plain"))
    needed = [("a pod in kube-system", "kube-system", examples.pod("plain"))] + [
        (f"a pod of {title_of(own)}", release.namespace, examples.pod("plain") | own["spec"]["template"])
        for own in outages.webhook_workloads
    ]

    with outages.webhook_down():
        for trigger in target.mutated_pods:
            refusal = refusal_of(
                environment.api, with_overlay(examples.pod("plain"), trigger), admission.sandbox.namespace
            )
            if Variant.FAIL_CLOSED in target.variants:
                assert refusal, "the fail-closed variant is not closed: it admits a plain pod with no webhook pod"
        for trigger in (part for group in target.all_triggers for part in group.mutated):
            for title, namespace, pod in needed:
                refusal = refusal_of(environment.api, with_overlay(pod, without_account(trigger)), namespace)
                assert not refusal, f"with no webhook pod, {title} is refused if it is like `pods.mutated`: {refusal}"


@requires(Variant.OWN_SECRET, Trait.WEBHOOK)
def test_rotation_of_own_secret(environment: Environment, findings: Findings) -> None:
    """A rotation of the user's own Secret MUST miss no pod, even with bad pairs in between."""
    release = install_with_own_secret(environment)
    admission = Admission(environment, release, environment.new_sandbox())

    for rotation in rotations_of(environment.cluster, release):
        with steady_load(admission, findings):
            rotation.rotate_through_bad_pairs()

        assert not rotation.restarts(), f"these pods restarted: {rotation.restarts()}"


@requires(Trait.WEBHOOK)
def test_rotation_by_cert_manager(
    environment: Environment, target: Target, cert_manager: None, findings: Findings
) -> None:
    """A renewal by cert-manager MUST miss no pod, even with bad pairs in between."""
    release = environment.install(target.variants.get(Variant.CERT_MANAGER))
    admission = Admission(environment, release, environment.new_sandbox())
    rotations = rotations_of(environment.cluster, release)
    filled = [obj["spec"]["secretName"] for obj in release.objects("Certificate")]
    renewed = [rotation for rotation in rotations if rotation.secret_name in filled]
    if Variant.CERT_MANAGER not in target.variants and not renewed:
        raise Unsupported(f"the webhook serves the Secret {rotations[0].secret_name}, which no Certificate fills")

    for rotation in renewed or rotations:
        renewal = Renewal(release, rotation)
        with steady_load(admission, findings):
            renewal.renew()
            renewal.renew()
            with renewal.stalled():
                rotation.outlast_bad_pairs()

        if renewal.advice:
            findings.warn(renewal.advice)
        assert not rotation.restarts(), f"these pods restarted: {rotation.restarts()}"
