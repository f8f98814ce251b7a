"""Load and failure. Under `failurePolicy: Ignore` each hiccup is a pod missed, and under `Fail` a pod refused."""

from podconform.cluster.base import Capability
from podconform.cluster.waiting import eventually
from podconform.core.errors import Inconclusive, Unsupported
from podconform.core.objects import title_of
from podconform.core.target.model import Target, Variant
from podconform.core.versions import Feature
from podconform.core.webhook_rules import selects
from podconform.harness.admission import Admission
from podconform.harness.availability.bad_requests import DirectCaller, bad_requests
from podconform.harness.availability.load import burst, steady_load
from podconform.harness.availability.outages import Outages
from podconform.harness.availability.policies import (
    WARN_UNLESS_RESTRICTED,
    refusal_of,
    security_violations,
    without_account,
)
from podconform.harness.environment import Environment
from podconform.harness.evictions import wait_until_evictable
from podconform.harness.examples import Examples, with_overlay
from podconform.harness.findings import Findings
from podconform.harness.release import Release
from podconform.harness.tls.cert_manager import Renewal
from podconform.harness.tls.certificates import backends_of
from podconform.harness.tls.own_secret import install_with_own_secret
from podconform.harness.tls.rotation import Rotation
from podconform.harness.workloads import Restarts
from podconform.plugin.needs import needs_chart, requires


def test_unseen_pods_never_reach_the_webhook(target: Target, admission: Admission, examples: Examples) -> None:
    """A pod that the target calls unseen MUST NOT reach the webhook, so that no outage can touch it."""
    if not target.unseen_pods:
        raise Unsupported("the target has no `pods.unseen`")
    admission.mutate(examples.pod("plain"))

    for part in target.unseen_pods:
        result = admission.submit(admission.held(examples.pod("plain"), part), owns=())

        assert not result.calls.made, f"{admission.webhook} was called for a pod with {part}"


def test_pods_are_restricted(
    environment: Environment, release: Release, examples: Examples, findings: Findings
) -> None:
    """The chart's pods SHOULD meet the Pod Security level `restricted`, so that any namespace can take them."""
    sandbox = environment.new_sandbox(WARN_UNLESS_RESTRICTED)
    if not security_violations(sandbox, examples.pod("plain")):
        raise Inconclusive("the cluster's Pod Security admission is off, or exempts us")

    for workload in release.workloads():
        for violation in security_violations(sandbox, workload["spec"]["template"]):
            findings.warn(f"the pods of {title_of(workload)} {violation}")


@requires(Feature.DISRUPTION_BUDGETS)
def test_budgets_allow_a_drain(release: Release) -> None:
    """While the release is healthy, its budgets MUST allow the eviction of any one of its pods."""
    assert release.objects("PodDisruptionBudget"), "the chart has no disruption budget"

    for pod in release.pods():
        wait_until_evictable(release.api, pod)


@needs_chart
def test_survives_bad_requests(
    environment: Environment, admission: Admission, examples: Examples, findings: Findings
) -> None:
    """After a malformed review, a wrong path or an over-size body, the server MUST still serve, with no restart."""
    release, namespace = admission.release, admission.sandbox.namespace
    pod = admission.control(with_overlay(examples.pod("plain"), environment.target.mutated_pods[0]))
    home = environment.api.get("Namespace", namespace)
    webhook = max(release.webhooks(), key=lambda webhook: selects(webhook, home, pod))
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


@needs_chart
def test_burst(admission: Admission, findings: Findings) -> None:
    """Of 1,000 pods that are created 50 at a time, every one MUST be mutated."""
    burst(admission, pods=1000, concurrency=50, findings=findings)


@requires(Feature.HIGH_AVAILABILITY)
@needs_chart
def test_rolling_restart(environment: Environment, admission: Admission, findings: Findings) -> None:
    """A rolling restart of the webhook MUST miss no pod."""
    outages = Outages(environment.cluster, admission.release)

    with steady_load(admission, findings):
        outages.restart_webhook()


@requires(Capability.API_RESTART)
def test_api_server_restart(environment: Environment, admission: Admission) -> None:
    """After an API server restart pods MUST be mutated again, and routed by the claims as they have become."""
    extensions = [extension.across_api_restart(admission) for extension in environment.extensions.values()]

    def advance_extensions() -> None:
        for steps in extensions:
            next(steps, None)

    advance_extensions()
    with Outages(environment.cluster, admission.release).webhook_blind():
        environment.cluster.restart_api_server()
        advance_extensions()

    eventually(
        "the webhook to recover", lambda: burst(admission, pods=10, concurrency=5), timeout=90, retry_on=(Inconclusive,)
    )
    advance_extensions()


@requires(Variant.FAIL_CLOSED, Capability.DISPOSABLE)
def test_no_deadlock_when_failing_closed(environment: Environment, target: Target, examples: Examples) -> None:
    """Under `Fail` with no webhook pod, the pods of kube-system and the webhook's own MUST still be created."""
    release = environment.install(target.variants[Variant.FAIL_CLOSED])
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
            assert refusal, "the fail-closed variant admits an ordinary pod with no webhook pod, so it is not closed"
            for title, namespace, pod in needed:
                refusal = refusal_of(environment.api, with_overlay(pod, without_account(trigger)), namespace)
                assert not refusal, f"with no webhook pod, {title} is refused if it is like `pods.mutated`: {refusal}"


@requires(Feature.CERT_ROTATION, Variant.OWN_SECRET)
def test_rotation_of_own_secret(environment: Environment, findings: Findings) -> None:
    """A rotation of the user's own Secret MUST miss no pod, even with bad pairs in between."""
    release = install_with_own_secret(environment)
    admission, rotation = (
        Admission(environment, release, environment.new_sandbox()),
        Rotation(environment.cluster, release),
    )

    with steady_load(admission, findings):
        rotation.rotate_through_bad_pairs()

    assert not rotation.restarts(), f"these pods restarted: {rotation.restarts()}"


@requires(Feature.CERT_ROTATION, Variant.CERT_MANAGER)
def test_rotation_by_cert_manager(
    environment: Environment, target: Target, cert_manager: None, findings: Findings
) -> None:
    """A renewal by cert-manager MUST miss no pod, even with bad pairs in between."""
    release = environment.install(target.variants[Variant.CERT_MANAGER])
    admission, rotation = (
        Admission(environment, release, environment.new_sandbox()),
        Rotation(environment.cluster, release),
    )
    renewal = Renewal(release, rotation)

    with steady_load(admission, findings):
        renewal.renew()
        renewal.renew()
        with renewal.stalled():
            rotation.outlast_bad_pairs()

    if renewal.advice:
        findings.warn(renewal.advice)
    assert not rotation.restarts(), f"these pods restarted: {rotation.restarts()}"
