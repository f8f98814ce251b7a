import pytest

from podconform import Admission, Environment, Examples, Findings, Release, Trait, describe, requires
from podconform.checks.configuration.distributions import suffixed_images
from podconform.checks.configuration.forbidden import forbidden_errors, pod_for_the_scheduler
from podconform.checks.configuration.settings import Configuration, submit_as_mirror_pod
from podconform.deploy.subject import Subject
from podconform.engine.conditions import witness_in
from podconform.review.practices import Rule


@pytest.fixture
def configuration(environment: Environment, subject: Subject, findings: Findings) -> Configuration:
    return Configuration(environment.cluster, subject, findings, witness_in(environment))


@requires(Trait.CONFIGURED)
def test_short_timeout(configuration: Configuration) -> None:
    """`timeoutSeconds` SHOULD be 10 or less."""
    configuration.expect(Rule.TIMEOUT)


@requires(Trait.INSTALLED)
def test_several_backends(configuration: Configuration) -> None:
    """The webhook's Service MUST have a ready backend, and SHOULD have two or more."""
    configuration.expect(Rule.BACKENDS)


@requires(Trait.CONFIGURED)
def test_system_namespaces_excluded(configuration: Configuration) -> None:
    """kube-system and its own namespace SHOULD be excluded, and MUST be under `failurePolicy: Fail`."""
    configuration.expect(Rule.NAMESPACES)


@requires(Trait.CONFIGURED)
def test_no_leases_or_reviews(configuration: Configuration) -> None:
    """The webhook MUST NOT be called for node Leases, TokenReviews or SubjectAccessReviews."""
    configuration.expect(Rule.SYSTEM_OBJECTS)


@requires(Trait.CONFIGURED)
def test_match_policy(configuration: Configuration) -> None:
    """`matchPolicy` SHOULD be Equivalent."""
    configuration.expect(Rule.MATCH_POLICY)


@requires(Trait.CONFIGURED)
def test_side_effects(configuration: Configuration) -> None:
    """`sideEffects` SHOULD be None."""
    configuration.expect(Rule.SIDE_EFFECTS)


@requires(Trait.CONFIGURED)
def test_reinvocation_policy(configuration: Configuration) -> None:
    """`reinvocationPolicy` SHOULD be IfNeeded."""
    configuration.expect(Rule.REINVOCATION_POLICY)


@requires(Trait.CONFIGURED)
def test_failure_policy(configuration: Configuration) -> None:
    """`failurePolicy` SHOULD be Ignore."""
    configuration.expect(Rule.FAILURE_POLICY)


@requires(Trait.INSTALLED)
def test_ca_bundle(configuration: Configuration) -> None:
    """The `caBundle` MUST verify every backend's certificate, and neither SHOULD expire within 28 days."""
    configuration.expect(Rule.CA_BUNDLE)
    configuration.expect_certificates_verified()


@requires(Trait.INSTALLED)
def test_least_privilege(configuration: Configuration) -> None:
    """Its account MUST NOT be able to take over the cluster, and SHOULD NOT read Secrets or write cluster-wide."""
    configuration.expect(Rule.PRIVILEGES)


def test_mirror_pods_untouched(admission: Admission, examples: Examples, findings: Findings) -> None:
    """A mirror pod MUST be admitted, and SHOULD be left as it is."""
    admission.mutate(examples.pod("plain"))

    results = submit_as_mirror_pod(admission, examples.pod("plain"))

    if changes := [change for result in results for change in result.changes]:
        advice = f"{admission.webhook} changes mirror pods, which then differ from the static pods that really run:"
        findings.warn("\n".join([advice, *describe(changes)]))


@requires(Trait.INSTALLED)
def test_no_forbidden_errors(admission: Admission, examples: Examples) -> None:
    """The release's pods MUST NOT log a forbidden error while a pod is mutated and scheduled."""
    pod = pod_for_the_scheduler(admission, examples.pod("plain"))

    errors = forbidden_errors(admission, until_scheduled=pod)

    assert not errors, "\n".join(["the chart's RBAC lacks something that its pods ask for:", *errors])


@requires(Trait.CHART)
def test_no_distribution_suffix_in_tags(environment: Environment, release: Release) -> None:
    """An image tag MUST NOT carry the suffix that k3s, EKS or GKE add to the server's version."""

    found = suffixed_images(environment, release)

    assert not found, "\n".join(["no registry has these images; cut the version down to vX.Y.Z:", *found])
