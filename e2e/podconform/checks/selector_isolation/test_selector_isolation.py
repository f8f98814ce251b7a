from collections.abc import Iterable

from podconform import (
    Admission,
    Environment,
    Examples,
    Feature,
    Findings,
    Json,
    Release,
    Target,
    TimedOut,
    Timeout,
    Trait,
    Unsupported,
    eventually,
    expect,
    merge_values,
    name_of,
    requires,
    title_of,
)
from podconform.common import selectors
from podconform.common.objects import labels_of
from podconform.common.text import abridged
from podconform.kube.api import Denial
from podconform.kube.workloads import evict, pods_of
from podconform.pods.workloads import WORKLOAD_KINDS
from podconform.review.hooks import Service, service_of
from podconform.target.model import Exclusion
from podconform.target.survey import Labels, excluding, expect_shown, shared_objects

pytestmark = requires(Trait.INSTALLED)


class PodOwners:
    """The pods of one or more releases, by the workload that owns them."""

    def __init__(self, *releases: Release) -> None:
        self.pods = {
            title_of(workload): pods_of(release.api, workload)
            for release in releases
            for workload in release.workloads()
        }
        self.pods |= {title_of(pod): [pod] for release in releases for pod in release.bare_pods()}
        expect(any(self.pods.values()), "the release has no pods, so there is nothing to select")

    def owners_selected_by(self, obj: Json) -> list[str]:
        selector = selectors.pod_selector_of(obj)
        return [
            owner
            for owner, pods in self.pods.items()
            if selector is not None and any(selectors.matches(selector, labels_of(pod)) for pod in pods)
        ]

    def owners_of(self, pods: Iterable[Json]) -> list[str]:
        names = set(map(name_of, pods))
        return [owner for owner, owned in self.pods.items() if names & set(map(name_of, owned))]

    def expect_one_owner(self, obj: Json) -> str:
        owners = self.owners_selected_by(obj)
        reached = " and of ".join(owners) or "no workload"
        expect(len(owners) == 1, f"{title_of(obj)} selects the pods of {reached}, with {obj['spec'].get('selector')}")
        return owners[0]


def exclusions_of(admission: Admission) -> list[Exclusion]:
    """By the webhook's own selectors."""
    environment = admission.environment
    home = environment.api.get("Namespace", admission.sandbox.namespace)
    trigger = Labels(labels_of(home), labels_of(environment.target.trigger))
    return [Exclusion(each.namespace, each.pod) for each in excluding(admission.release.for_new_pods(), trigger)]


@requires(Trait.WEBHOOK)
def test_workloads_select_own_pods(release: Release) -> None:
    """Every Deployment, StatefulSet and DaemonSet MUST select only its own pods."""
    pod_owners = PodOwners(release)
    if not release.workloads():
        raise Unsupported("the target has only bare pods")

    for workload in release.workloads():
        owners = pod_owners.owners_selected_by(workload)
        others = [owner for owner in owners if owner != title_of(workload)]
        assert not others, f"{title_of(workload)} also selects the pods of {' and of '.join(others)}"


@requires(Trait.WEBHOOK)
def test_services_select_one_workload(release: Release) -> None:
    """Every Service MUST select the pods of exactly one workload."""
    pod_owners = PodOwners(release)
    services = [service for service in release.objects("Service") if service["spec"].get("selector")]
    if not services:
        raise Unsupported("the chart has no Service with a selector")

    for service in services:
        pod_owners.expect_one_owner(service)


def test_budgets_select_one_workload(release: Release, target: Target) -> None:
    """Every disruption budget MUST select the pods of exactly one workload, and no two the same."""
    expect_shown(Feature.DISRUPTION_BUDGETS, target, release.manifest)
    pod_owners = PodOwners(release)

    covered = [pod_owners.expect_one_owner(budget) for budget in release.objects("PodDisruptionBudget")]

    assert len(covered) == len(set(covered)), f"two budgets cover one workload: {covered}"


def test_autoscaler_counts_one_workload(release: Release, target: Target) -> None:
    """An autoscaler MUST count only the pods of the workload that it scales."""
    expect_shown(Feature.AUTOSCALING, target, release.manifest)
    pod_owners, api = PodOwners(release), release.api

    for autoscaler in release.objects("HorizontalPodAutoscaler"):
        scaled = autoscaler["spec"]["scaleTargetRef"]
        wanted = f"{scaled['kind']} {scaled['name']}"
        assert wanted in pod_owners.pods, f"{title_of(autoscaler)} scales {wanted}, which the chart does not have"
        # The autoscaler's controller finds its pods in just this way.
        scale = api.request("GET", api.path(scaled["kind"], scaled["name"], release.namespace) + "/scale").json()
        counted = pod_owners.owners_of(api.list("Pod", release.namespace, labels=scale["status"]["selector"]))

        assert counted == [wanted], f"{title_of(autoscaler)} scales {wanted}, and counts the pods of {counted}"


def test_exclusions_never_reach_the_webhook(
    environment: Environment, admission: Admission, examples: Examples, findings: Findings
) -> None:
    """A pod with an excluded label, or in an excluded namespace, MUST NOT reach the webhook."""
    if not (exclusions := environment.target.exclusions or exclusions_of(admission)):
        raise Unsupported("but for namespaces' names, its selectors rule out no label that keeps the trigger from it")
    admission.mutate(examples.pod("plain"))

    denials = []
    for exclusion in exclusions:
        try:
            sandbox = environment.new_sandbox(exclusion.namespace_labels)
        except Denial as denial:  # a release may guard its own opt-out label
            denials.append(f"Not tested, as ours may not have {dict(exclusion.namespace_labels)}: {denial}")
            findings.note(denials[-1])
            continue
        elsewhere = Admission(environment, admission.release, sandbox)
        pod = admission.held(examples.pod("plain"), environment.target.mutated_pods[0])
        result = elsewhere.submit(merge_values(pod, {"metadata": {"labels": dict(exclusion.pod_labels)}}), owns=())

        labels = f"namespace labels {dict(exclusion.namespace_labels)} and pod labels {dict(exclusion.pod_labels)}"
        assert not result.calls.made, f"{admission.webhook} was called for a pod with {labels}"
        assert not result.damage, result.explanation
    if len(denials) == len(exclusions):
        raise Unsupported(denials[0])


def test_eviction_charged_to_own_budget(release: Release, target: Target) -> None:
    """A real eviction MUST be allowed, and be counted against the budget of that pod's workload alone."""
    expect_shown(Feature.DISRUPTION_BUDGETS, target, release.manifest)
    pod_owners = PodOwners(release)
    budgets = release.objects("PodDisruptionBudget")

    with release.disturbed():
        for owner, pods in pod_owners.pods.items():
            own = [title_of(budget) for budget in budgets if pod_owners.owners_selected_by(budget) == [owner]]
            for pod in [] if owner.startswith("Pod ") else pods[:1]:  # nothing would replace a bare pod
                charged = evict(release.api, pod)
                assert charged == own, f"evicting a pod of {owner} was charged to {charged}; its own budgets are {own}"


@requires(Trait.CHART, Trait.WEBHOOK)
def test_two_releases_do_not_mix(environment: Environment, release: Release, findings: Findings) -> None:
    """Each of two releases in one namespace MUST select only its own pods, and keep its webhooks."""
    if not (is_claimed := Feature.MULTIPLE_RELEASES in environment.target.features):
        name = environment.release_name("second")
        rendered = environment.helm.template(name, release.namespace, release.chart_with())
        if shared := shared_objects(release.manifest, rendered):
            raise Unsupported(f"no second release can be installed, as it would have the same {abridged(shared)}")
    before = eventually("a webhook", lambda: _destinations(release), timeout=Timeout.CONTROLLER)
    second = environment.another_release("second", release.namespace)
    with release.disturbed():  # calls fail until the second is up, and the metrics have one name for both
        second.install()
    pod_owners = PodOwners(release, second)

    for one in (release, second):
        own = list(map(title_of, one.workloads()))
        for obj in one.objects(*WORKLOAD_KINDS, "Service", "PodDisruptionBudget"):
            foreign = [owner for owner in pod_owners.owners_selected_by(obj) if owner not in own]
            assert not foreign, f"{title_of(obj)} of release {one.name} selects the pods of {' and of '.join(foreign)}"

    def both_are_registered() -> None:
        expect(_destinations(second), "the second release has no webhook")
        taken = sorted({name for name, _ in before - _destinations(release)})
        expect(not taken, f"a second release takes over {abridged(taken)}")

    try:
        eventually("each release to have its webhooks", both_are_registered, timeout=Timeout.CONTROLLER, in_a_row=2)
    except TimedOut as error:
        release.mark_dirty()
        expect(not is_claimed, str(error))
        findings.warn(str(error))
    environment.uninstall(second)


def _destinations(release: Release) -> set[tuple[str, Service | None]]:
    """A program or a hook may register under a name that every release shares."""
    return {(hook.name, service_of(hook.entry)) for hook in release.webhook_hooks()}
