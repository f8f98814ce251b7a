"""Holds the webhooks to the good-practice rules: a MUST fails the check, and advice only warns."""

import ssl
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

import pytest

from podconform import (
    Admission,
    AdmissionResult,
    ApiError,
    Environment,
    Examples,
    Findings,
    Inconclusive,
    Json,
    Release,
    Timeout,
    Trait,
    Unsupported,
    describe,
    dig,
    eventually,
    expect,
    merge_values,
    name_of,
    requires,
    with_overlay,
)
from podconform.checks.configuration.distributions import suffixed_images
from podconform.checks.configuration.forbidden import forbidden_errors, pod_for_the_scheduler
from podconform.checks.configuration.mutators import untested_mutators
from podconform.cluster.base import Cluster
from podconform.common.objects import is_ready
from podconform.common.text import abridged
from podconform.deploy.subject import Subject
from podconform.deploy.tls.certificates import Backend, backends_of
from podconform.engine.conditions import Witness, witness_in
from podconform.engine.practices import ready_backends, review_rule
from podconform.review.hooks import ca_bundle_of, is_policy
from podconform.review.practices import Finding, Level, Rule, of_lifetime

_ALSO_FOR_POLICIES = Rule.MATCH_POLICY, Rule.REINVOCATION_POLICY
_MIRROR = {
    "metadata": {"annotations": {"kubernetes.io/config.mirror": "podconform", "kubernetes.io/config.source": "file"}},
    "spec": {"nodeName": "podconform-nowhere"},
}


class Configuration:
    """Every mutating webhook of the release, for pods or not."""

    def __init__(self, cluster: Cluster, subject: Subject, findings: Findings, witness: Witness | None = None) -> None:
        self._cluster, self._subject, self._findings, self._witness = cluster, subject, findings, witness

    def expect(self, rule: Rule) -> None:
        webhooks = self._webhooks(with_ca=rule == Rule.CA_BUNDLE, with_policies=rule in _ALSO_FOR_POLICIES)
        if rule in (Rule.BACKENDS, Rule.PRIVILEGES):
            for webhook in filter(_has_service, webhooks):
                eventually(
                    "the Service's endpoints", partial(self._expect_endpoints, webhook), timeout=Timeout.CONTROLLER
                )
        api = self._cluster.api
        self._judge((hook, found) for hook in webhooks for found in review_rule(api, hook, rule, self._witness))

    def expect_certificates_verified(self) -> None:
        webhooks = self._webhooks(with_ca=True)
        if not all(map(_has_service, webhooks)):
            raise Inconclusive("a webhook is called by URL, so the pods that serve its certificate are unknown")
        self._judge(
            (webhook, found)
            for webhook in webhooks
            for backend in backends_of(self._cluster, webhook)
            for found in self._handshake(webhook, backend)
        )

    def _webhooks(self, *, with_ca: bool, with_policies: bool = False) -> list[Json]:
        """A webhook may register itself, and an injector fill in its CA, a moment after the pods are ready."""

        def registered() -> list[Json]:
            found = [entry for entry in self._subject.entries() if with_policies or not is_policy(entry)]
            expect(found, "the release has no mutating webhook")
            empty = [hook["name"] for hook in found if _has_service(hook) and not ca_bundle_of(hook)]
            expect(not (with_ca and empty), f"{', '.join(empty)} has an empty caBundle")
            return found

        return eventually("a webhook", registered, timeout=Timeout.CONTROLLER)

    def _expect_endpoints(self, webhook: Json) -> None:
        ready = sum(is_ready(backend.pod) for backend in backends_of(self._cluster, webhook))
        listed = ready_backends(self._cluster.api, webhook)
        expect(listed == ready, f"the Service of {webhook['name']} lists {listed} of its {ready} ready pods")

    def _handshake(self, webhook: Json, backend: Backend) -> list[Finding]:
        what = f"the certificate that {name_of(backend.pod)} serves"

        def attempt() -> list[Finding] | None:
            try:
                served = backend.served(self._cluster, ca_bundle_of(webhook))
            except ssl.SSLCertVerificationError as error:
                return [Finding(Rule.CA_BUNDLE, Level.MUST, f"caBundle does not verify {what}: {error.verify_message}")]
            return list(of_lifetime(what, served, datetime.now(UTC))) or None

        handshake = f"a handshake with {name_of(backend.pod)}"
        return eventually(handshake, attempt, timeout=Timeout.CALL, retry_on=(OSError,)) or []

    def _judge(self, findings: Iterable[tuple[Json, Finding]]) -> None:
        lines: dict[Level, list[str]] = {level: [] for level in Level}
        names: dict[Finding, list[str]] = defaultdict(list)
        for webhook, finding in findings:
            names[finding].append(webhook["name"])
        for finding, named in names.items():
            lines[finding.level].append(f"{abridged(named)}: {finding.message}")
        for advice in lines[Level.ADVICE]:
            self._findings.warn(advice)
        expect(not lines[Level.MUST], "\n".join(lines[Level.MUST]))
        if lines[Level.UNCHECKED]:
            raise Inconclusive(f"could not check {'; '.join(lines[Level.UNCHECKED])}")


def submit_as_mirror_pod(admission: Admission, pod: Json) -> list[AdmissionResult]:
    """Dry runs of the pod with each trigger, as a kubelet reports a static pod. A call to the webhook must succeed."""
    results = []
    for part in admission.environment.target.mutated_pods:
        try:
            result = admission.submit(merge_values(with_overlay(pod, part), _MIRROR), dry_run=True)
        except ApiError as error:
            if error.status not in (403, 422):
                raise
            continue  # the control was refused: a mirror pod may name no Secret or ServiceAccount
        if result.calls.made:
            admission.expect_answered(result.calls)
        results.append(result)
    if not results:
        raise Unsupported("no pod that triggers the webhook is valid as a mirror pod")
    return results


def _has_service(webhook: Json) -> bool:
    return bool(dig(webhook, "clientConfig", "service"))


@pytest.fixture
def configuration(environment: Environment, subject: Subject, findings: Findings) -> Configuration:
    return Configuration(environment.cluster, subject, findings, witness_in(environment))


@requires(Trait.CONFIGURED, Trait.WEBHOOK)
def test_short_timeout(configuration: Configuration) -> None:
    """`timeoutSeconds` SHOULD be 10 or less."""
    configuration.expect(Rule.TIMEOUT)


@requires(Trait.INSTALLED, Trait.WEBHOOK)
def test_several_backends(configuration: Configuration) -> None:
    """The webhook's Service MUST have a ready backend, and SHOULD have two or more."""
    configuration.expect(Rule.BACKENDS)


@requires(Trait.CONFIGURED, Trait.WEBHOOK)
def test_system_namespaces_excluded(configuration: Configuration) -> None:
    """kube-system and its own namespace SHOULD be excluded, and MUST be under `failurePolicy: Fail`."""
    configuration.expect(Rule.NAMESPACES)


@requires(Trait.CONFIGURED, Trait.WEBHOOK)
def test_no_leases_or_reviews(configuration: Configuration) -> None:
    """The webhook MUST NOT be called for node Leases, TokenReviews or SubjectAccessReviews."""
    configuration.expect(Rule.SYSTEM_OBJECTS)


@requires(Trait.CONFIGURED)
def test_match_policy(configuration: Configuration) -> None:
    """`matchPolicy` SHOULD be Equivalent."""
    configuration.expect(Rule.MATCH_POLICY)


@requires(Trait.CONFIGURED, Trait.WEBHOOK)
def test_side_effects(configuration: Configuration) -> None:
    """`sideEffects` SHOULD be None."""
    configuration.expect(Rule.SIDE_EFFECTS)


@requires(Trait.CONFIGURED)
def test_reinvocation_policy(configuration: Configuration) -> None:
    """`reinvocationPolicy` SHOULD be IfNeeded."""
    configuration.expect(Rule.REINVOCATION_POLICY)


@requires(Trait.CONFIGURED, Trait.WEBHOOK)
def test_failure_policy(configuration: Configuration) -> None:
    """`failurePolicy` SHOULD be Ignore."""
    configuration.expect(Rule.FAILURE_POLICY)


@requires(Trait.INSTALLED, Trait.WEBHOOK)
def test_ca_bundle(configuration: Configuration) -> None:
    """The `caBundle` MUST verify every backend's certificate, and neither SHOULD expire within 28 days."""
    configuration.expect(Rule.CA_BUNDLE)
    configuration.expect_certificates_verified()


@requires(Trait.INSTALLED, Trait.WEBHOOK)
def test_least_privilege(configuration: Configuration) -> None:
    """Its account MUST NOT be able to take over the cluster, as by creating pods or Secrets in kube-system, and SHOULD
    NOT read every Secret or write cluster-wide.
    """
    configuration.expect(Rule.PRIVILEGES)


def test_mirror_pods_untouched(admission: Admission, examples: Examples, findings: Findings) -> None:
    """A mirror pod MUST be admitted, and SHOULD be left as it is."""
    admission.mutate(examples.pod("plain"))

    results = submit_as_mirror_pod(admission, examples.pod("plain"))

    if changes := [change for result in results for change in result.changes]:
        advice = f"{admission.webhook} changes mirror pods, which then differ from the static pods that really run:"
        findings.warn("\n".join([advice, *describe(changes)]))


@requires(Trait.INSTALLED, Trait.WEBHOOK)
def test_no_forbidden_errors(admission: Admission, examples: Examples) -> None:
    """The release's pods MUST NOT log a forbidden error while a pod is mutated and scheduled."""
    pod = pod_for_the_scheduler(admission, examples.pod("plain"))

    errors = forbidden_errors(admission, until_scheduled=pod)

    assert not errors, "\n".join(["the chart's RBAC lacks something that its pods ask for:", *errors])


@requires(Trait.CHART, Trait.WEBHOOK)
def test_no_distribution_suffix_in_tags(environment: Environment, release: Release) -> None:
    """An image tag MUST NOT carry the suffix that k3s, EKS or GKE add to the server's version."""

    found = suffixed_images(environment, release)

    assert not found, "\n".join(["no registry has these images; cut the version down to vX.Y.Z:", *found])


@pytest.fixture
def whole_subject(subject: Subject) -> Subject:
    """A check that asks for `subject` itself is repeated for each namespace, and this one covers them all at once."""
    return subject


def test_every_mutator_tested(environment: Environment, whole_subject: Subject) -> None:
    """Every webhook and policy that can change a pod or a pod template MUST be shown to change one."""
    if untested := untested_mutators(environment, whole_subject):
        raise Inconclusive(
            f"no pod was shown to be changed by {', '.join(untested)}, and some webhooks damage only those that they"
            " change. Give a pod that triggers it, with `namespaceLabels` of its own if it needs them"
        )
