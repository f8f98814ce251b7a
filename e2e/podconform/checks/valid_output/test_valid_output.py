import json
import re
from dataclasses import replace
from itertools import islice

from podconform import (
    Admission,
    AdmissionResult,
    Capability,
    Examples,
    Fate,
    Findings,
    Inconclusive,
    TimedOut,
    Timeout,
    Trait,
    Trials,
    Unsupported,
    dig,
    eventually,
    expect,
    name_of,
    requires,
)
from podconform.checks.valid_output import derived, variants
from podconform.checks.valid_output.crashes import crashes_in, since
from podconform.checks.valid_output.meaning import (
    added_containers,
    changed_variables,
    lower_qos_class,
    new_network_admins,
    powerless_containers,
    wider_terms,
)
from podconform.checks.valid_output.sending import (
    Variations,
    enforce_quota,
    enforce_restricted,
    found_in,
    send_boundary_values,
)
from podconform.checks.valid_output.wholeness import loose_ends, named_objects, unlike
from podconform.common.text import abridged, one_line, reasons_under
from podconform.deploy.logs import logs_of
from podconform.deploy.tls.certificates import backends_of
from podconform.engine.trial import Trial
from podconform.kube.workloads import Restarts
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Kind
from podconform.pods.generation.collisions import colliding_pods, pods_with_own_variables
from podconform.pods.ownership import unowned
from podconform.pods.starting import doubtful_images
from podconform.target.waivers import expect_no_damage

_OTHER_OWNERS = ("ReplicaSet", "StatefulSet")


def test_kinds_of_pod(admission: Admission, findings: Findings) -> None:
    """Every kind of valid pod MUST be admitted intact and able to start, or be denied on purpose."""
    kinds = (
        variants.KINDS
        | variants.job_pods(admission.owners("Job"))
        | variants.daemon_pods(admission.owners("DaemonSet"))
        | {f"of a {kind}": {"metadata": {"ownerReferences": admission.owners(kind)}} for kind in _OTHER_OWNERS}
    )
    pods = Variations(admission, findings)

    trials = pods.send(kinds)
    pods.note_loose_ends(Trials(each for each in trials if each.name.removeprefix("a pod ") not in variants.ORDINARY))
    trials += pods.send_derived(variants.without_parents)

    pods.warn_of_gaps()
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


def test_fields_taken_away(admission: Admission, findings: Findings) -> None:
    """A trigger that lacks any one field, or has one of a container's alone, MUST be admitted or denied on purpose."""
    pods, trials = Variations(admission, findings), Trials[AdmissionResult]()

    for base in pods.bases:
        trials += pods.send_beside(base, derived.without_each_field(base.sent))
    trials += pods.send_beside(
        pods.bases[0], derived.with_each_field_alone(admission.sender.fields, pods.bases[0].sent)
    )

    pods.warn_of_gaps()
    pods.expect_admitted(Trials(map(_as_policy_if_a_setting, trials)))


def _as_policy_if_a_setting(sent: Trial[AdmissionResult]) -> Trial[AdmissionResult]:
    """A webhook may well insist on an annotation of its own, and most libraries deny with 400."""
    lacks_a_setting = sent.fate == Fate.UNEXPLAINED and sent.name.startswith("a pod without metadata.")
    return replace(sent, fate=Fate.DENIED) if lacks_a_setting else sent


def test_inherited_settings(admission: Admission, findings: Findings) -> None:
    """Whichever way a pod sets what an added container inherits, it MUST be admitted and able to start."""
    pods = Variations(admission, findings)

    trials = pods.send(derived.inherited_settings(admission.sender.fields.schema))

    powerless = dict(islice(found_in(trials, powerless_containers).items(), 1))
    pods.warn("These ask for a capability, and lose it with the user that they inherit; set `runAsUser`:", powerless)
    pods.expect_admitted(trials)


def test_additions_are_whole(admission: Admission, findings: Findings) -> None:
    """What is added SHOULD be complete, also in a pod with more containers, with no name, or with a part of it."""
    pods, trials = Variations(admission, findings), Trials[AdmissionResult]()

    for base in pods.bases:
        pods.note_gaps("the target's own pod", loose_ends(base.control, base.stored))
        ordinary = {words: variants.vary(base.sent, variant) for words, variant in variants.ORDINARY.items()}
        trials += (sent := pods.send_beside(base, ordinary))
        fuller = [result for name, result in sent.admitted if name.endswith(variants.FULLER)]
        for origin in base, *fuller:
            trials += pods.send_beside(origin, derived.with_part_of(origin.sent, origin.changes))

    pods.warn_of_gaps()
    # `kinds-of-pod` and `no-collisions` send the others too, and tell of those that are refused.
    told = (each for each in trials if each.fate in (Fate.ADMITTED, Fate.UNANSWERED) or derived.ALL in each.name)
    pods.warn_unless_admitted(Trials(told))


def test_like_containers(admission: Admission, findings: Findings) -> None:
    """Containers that differ only in their names SHOULD get the same, unless the webhook owns only certain ones."""
    pods = Variations(admission, findings)
    of_all = [pointer for pointer in admission.sender.owns if not re.match(r"/spec/containers/\d", pointer)]
    unnamed = [base.sent for base in pods.bases if not derived.names_a_container(base.sent)]
    if not unnamed:
        raise Unsupported("each trigger names the container that it is about")

    trials = admission.trial(("a pod with three like containers", derived.with_like_containers(pod)) for pod in unnamed)

    pods.warn_unless_admitted(trials)
    if trials.admitted and not any(result.changes for _, result in trials.admitted):
        raise Unsupported(f"{pods.webhook} goes by the name, ports or probes of the trigger's container")
    uneven = {
        name: abridged(found)
        for name, result in trials.admitted
        if (found := list(unlike([c for c in result.changes if not unowned([c], of_all)], derived.LIKE)))
    }
    pods.warn(f"{pods.webhook} treats them unequally; if it means to, own `/spec/containers/0/...` alone:", uneven)


@requires(Trait.INSTALLED)
def test_named_objects_exist(admission: Admission, examples: Examples, findings: Findings) -> None:
    """Each Secret, ConfigMap, key and claim that the webhook makes a pod need SHOULD exist."""
    results = admission.mutate(examples.pod("plain"))
    needed = {each for result in results for each in named_objects(result.stored) - named_objects(result.control)}

    def all_exist() -> None:
        lacking = []
        for kind, name, keys in sorted(needed):
            found = admission.environment.api.find(kind, name, admission.sandbox.namespace) if name else None
            present = {*dig(found, "data", default={}), *dig(found, "binaryData", default={})}
            lacking += (
                [f"the key {k} of {kind} {name}" for k in keys if k not in present] if found else [f"{kind} {name}"]
            )
        expect(not lacking, ", ".join(lacking))

    try:
        eventually("what the pod needs", all_exist, timeout=Timeout.CACHE)
    except TimedOut as error:
        findings.warn(f"No kubelet would start the pod: {error}\nIf users make that themselves, put it in `manifests`.")
    findings.note(f"Objects that {admission.webhook} makes the triggers need: {len(needed)}.")


@requires(Trait.INSTALLED, Trait.WEBHOOK)
def test_no_crash_logged(admission: Admission, findings: Findings) -> None:
    """Valid pods SHOULD NOT make the webhook log a crash."""
    cluster, release, pods = admission.environment.cluster, admission.release, Variations(admission, findings)
    servers = {name_of(each.pod) for webhook in release.webhooks() for each in backends_of(cluster, webhook)}

    def logs() -> dict[str, str]:
        return logs_of(cluster, (pod for pod in release.pods() if name_of(pod) in servers))

    restarts, before = Restarts(release.pods), logs()

    trials = pods.send(variants.KINDS)
    trials += pods.send_beside(pods.bases[0], derived.without_each_field(pods.bases[0].sent))

    after = logs()
    crashes = dict.fromkeys(servers.intersection(restarts.since_then()), "it restarted")
    gained = {name: since(before.get(name, ""), log) for name, log in after.items()}
    for name, log in gained.items():
        if crash := next(crashes_in(after[name] if log is None else log), None):
            crashes[name] = one_line(crash)
    pods.warn(f"{pods.webhook} logs a crash for a valid pod, and may leave it as it came:", crashes)
    findings.note(f"Logs were read after {len(trials)} pods.")
    is_whole = None not in gained.values()
    if not crashes and not (is_whole and (any(after.values()) or Capability.DISPOSABLE in cluster.capabilities)):
        raise Inconclusive("this cluster does not show the whole log of the webhook's pods")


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
    of_jobs = variants.job_pods(admission.owners("Job"))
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
    """A Guaranteed pod SHOULD stay so, as any other is evicted sooner."""
    pods = Variations(admission, findings)

    trials = pods.send(variants.WITH_LIMITS)

    pods.warn_unless_admitted(trials)
    advice = "every container needs requests that equal its limits"
    pods.warn(f"{pods.webhook} lowers the QoS class; {advice}:", found_in(trials, lower_qos_class))


def test_pod_security(admission: Admission, findings: Findings) -> None:
    """A `restricted` pod SHOULD still be admitted where Pod Security enforces that level."""
    pods = Variations(admission, findings)
    enforce_restricted(admission)

    pods.warn_unless_admitted(pods.send(variants.RESTRICTED), " under Pod Security `restricted`")


def test_pod_level_limits(admission: Admission, findings: Findings) -> None:
    """A pod with modest pod-level limits SHOULD still be admitted."""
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
