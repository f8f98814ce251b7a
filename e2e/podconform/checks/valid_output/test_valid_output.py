import json

from podconform import Admission, Findings, Unsupported
from podconform.checks.valid_output import variants
from podconform.checks.valid_output.meaning import (
    added_containers,
    changed_variables,
    lower_qos_class,
    new_network_admins,
    wider_terms,
)
from podconform.checks.valid_output.sending import (
    Variations,
    enforce_quota,
    enforce_restricted,
    found_in,
    owners,
    send_boundary_values,
)
from podconform.common.text import abridged, reasons_under
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Kind
from podconform.pods.generation.collisions import colliding_pods, pods_with_own_variables
from podconform.pods.ownership import unowned
from podconform.pods.starting import doubtful_images
from podconform.target.waivers import expect_no_damage


def test_kinds_of_pod(admission: Admission, findings: Findings) -> None:
    """Every kind of valid pod MUST be admitted intact and able to start, or be denied on purpose."""
    kinds = (
        variants.KINDS
        | variants.job_pods(owners(admission, "Job"))
        | variants.daemon_pods(owners(admission, "DaemonSet"))
    )
    pods = Variations(admission, findings)

    trials = pods.send(kinds)
    trials += pods.send_derived(variants.without_parents)

    pods.expect_admitted(trials)
    harmed = {
        name: lost for name, result in trials.admitted if (lost := [c for c in result.damage if c.kind != Kind.ADDED])
    }
    damage = [change for changes in harmed.values() for change in changes]
    expect_no_damage(damage, f"For {abridged(list(harmed))}:\n{explain_damage(pods.webhook, damage)}")
    skipped = any(name.endswith(variants.NAMELESS) and not result.changes for name, result in trials.admitted)
    assert not skipped, f"{pods.webhook} skips a pod {variants.NAMELESS}, as every pod of a Deployment or Job is"


def test_boundary_values(admission: Admission, findings: Findings) -> None:
    """The longest and the oddest valid names and values MUST be admitted unchanged, or be denied on purpose."""
    pods = Variations(admission, findings)

    trials = send_boundary_values(pods)

    pods.expect_admitted(trials)
    garbled = [change for _, result in trials.admitted for change in result.damage if change.kind == Kind.CHANGED]
    expect_no_damage(garbled, explain_damage(pods.webhook, garbled))


def test_no_collisions(admission: Admission, findings: Findings) -> None:
    """A pod that already has a name, path or port that the webhook adds SHOULD be admitted, and keep its own."""
    pods = Variations(admission, findings)

    trials = pods.send_derived(colliding_pods)

    pods.warn_unless_admitted(trials)
    lost = {
        name: abridged(paths)
        for name, result in trials.admitted
        if (paths := [change.path for change in result.damage if change.kind in (Kind.CHANGED, Kind.REMOVED)])
    }
    pods.warn(f"{pods.webhook} overwrites what the pod had, and does not own it:", lost)


def test_own_variables_kept(admission: Admission, findings: Findings) -> None:
    """A variable that the pod sets MUST keep its value unless the webhook owns it; a second of its name hides it."""
    pods = Variations(admission, findings)

    trials = pods.send_derived(pods_with_own_variables)

    pods.expect_admitted(trials)
    changes = [c for _, result in trials.admitted for c in changed_variables(result.control, result.stored)]
    hidden = unowned(changes, admission.sender.owns)
    expect_no_damage(
        hidden, f"Of two variables with one name, the last counts.\n{explain_damage(pods.webhook, hidden)}"
    )


def test_placement_not_widened(admission: Admission, findings: Findings) -> None:
    """Node affinity terms are alternatives, so each that a mutated pod has MUST include one of the pod's own."""
    pods = Variations(admission, findings)

    trials = pods.send(variants.NODE_AFFINITY)

    pods.expect_admitted(trials)
    wider = found_in(trials, lambda before, after: map(json.dumps, wider_terms(before, after)))
    advice = "Add a requirement to each term, and no term. These let it onto other nodes:"
    assert not wider, reasons_under(f"{pods.webhook} widens where a pod may run. {advice}", wider)


def test_jobs_can_end(admission: Admission, findings: Findings) -> None:
    """A Job's pod SHOULD get no ordinary container, as the Job ends only when all of those do."""
    of_jobs = variants.job_pods(owners(admission, "Job"))
    pods = Variations(admission, findings)

    trials = pods.send(of_jobs)

    pods.warn_unless_admitted(trials)
    added = found_in(trials, lambda before, after: added_containers(before, after, "containers"))
    pods.warn(f"{pods.webhook} adds a container that may keep a Job from ending; use a native sidecar:", added)


def test_windows_pods(admission: Admission, findings: Findings) -> None:
    """A Windows pod SHOULD get no container, as it cannot run a Linux image."""
    pods = Variations(admission, findings)

    trials = pods.send(variants.WINDOWS)

    pods.warn_unless_admitted(trials)
    added = found_in(trials, lambda old, new: added_containers(old, new, "containers", "initContainers"))
    pods.warn(f"{pods.webhook} adds a container that starts only if its image is built for Windows too:", added)


def test_host_network_pods(admission: Admission, findings: Findings) -> None:
    """A pod on the host's network SHOULD NOT gain NET_ADMIN, as it would change the node's own firewall."""
    pods = Variations(admission, findings)

    trials = pods.send(variants.HOST_NETWORK)

    pods.warn_unless_admitted(trials)
    admins = found_in(trials, new_network_admins)
    pods.warn(f"{pods.webhook} gives these containers NET_ADMIN over the node's own network:", admins)


def test_non_root_pods(admission: Admission, findings: Findings) -> None:
    """A container MUST NOT be left with both `runAsNonRoot` and the user 0, as a kubelet does not start it."""
    pods = Variations(admission, findings)

    pods.expect_admitted(pods.send(variants.NON_ROOT))


def test_images_stay_the_same(admission: Admission, findings: Findings) -> None:
    """An image MUST stay a valid reference with its digest, or its tag unless pinned, and SHOULD keep its name."""
    pods = Variations(admission, findings)

    trials = pods.send(variants.IMAGES)

    pods.expect_admitted(trials)
    pods.warn(f"{pods.webhook} rewrites images into what a node may not find:", found_in(trials, doubtful_images))


def test_qos_class_kept(admission: Admission, findings: Findings) -> None:
    """A Guaranteed pod SHOULD stay so, as any other is evicted sooner and gets no CPUs of its own."""
    pods = Variations(admission, findings)

    trials = pods.send(variants.WITH_LIMITS)

    pods.warn_unless_admitted(trials)
    advice = "every container needs requests that equal its limits"
    pods.warn(f"{pods.webhook} lowers the QoS class; {advice}:", found_in(trials, lower_qos_class))


def test_pod_security(admission: Admission, findings: Findings) -> None:
    """A pod that meets the Pod Security level `restricted` SHOULD still be admitted where that is enforced."""
    pods = Variations(admission, findings)
    enforce_restricted(admission)

    pods.warn_unless_admitted(pods.send(variants.RESTRICTED), " under Pod Security `restricted`")


def test_pod_level_limits(admission: Admission, findings: Findings) -> None:
    """A pod with modest limits for the whole pod SHOULD still be admitted, as its containers must fit in them."""
    pods = Variations(admission, findings)

    trials = pods.send(variants.POD_BUDGET)

    if any("resources" not in result.control["spec"] for _, result in trials.admitted):
        raise Unsupported("this cluster drops limits for a whole pod")
    pods.warn_unless_admitted(trials)


def test_quota_on_requests(admission: Admission, findings: Findings) -> None:
    """A pod that states its requests SHOULD still be admitted under a quota on requests."""
    pods = Variations(admission, findings)
    enforce_quota(admission, "requests")

    pods.warn_unless_admitted(pods.send(variants.WITH_REQUESTS), " under a quota on requests")


def test_quota_on_limits(admission: Admission, findings: Findings) -> None:
    """A pod that states its limits SHOULD still be admitted under a quota on limits."""
    pods = Variations(admission, findings)
    enforce_quota(admission, "limits")

    pods.warn_unless_admitted(pods.send(variants.WITH_LIMITS), " under a quota on limits")
