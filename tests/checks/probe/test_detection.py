"""Each fault is caught by the check named for it, and no correct webhook fails."""

import copy
import itertools
import random

import pytest

from podconform.checks.probe.findings import ProbeCheck
from podconform.common.errors import CannotTell
from podconform.review.client import CallFailed
from podconform_fixtures.webhooks.behaviours import BEHAVIOURS, BROKEN, CORRECT, OWNS
from podconform_fixtures.webhooks.correct import INJECTOR_OWNS, LABELLER_OWNS, labelled, noisy_labeller
from podconform_fixtures.webhooks.patches import add, answer, denial, difference
from podconform_fixtures.webhooks.typed import NEWEST, round_trip
from support.probed_webhooks import TRIGGER_POD, probe_directly

FAULTS = {
    "typed-1-25": ("fields", "looks like Kubernetes 1.25."),
    "typed-1-25-when-mutating": ("fields", "- spec.volumes[sample-image].image "),
    "typed-1-25-labeller": ("fields", "looks like Kubernetes 1.25."),
    "typed-1-30": ("fields", "looks like Kubernetes 1.30."),
    "typed-newest": ("fields", f"looks like Kubernetes 1.{NEWEST}: it will drop"),
    "drops-zeros": ("fields", "- spec.automountServiceAccountToken "),
    "invalidates-sidecars": ("fields", "- spec.initContainers[crowd-m-init].restartPolicy "),
    "moves-field": ("fields", "- spec.initContainers[crowd-m-init].restartPolicy "),
    "overwrites-annotations": ("fields", "- metadata.annotations[example.com/purpose] "),
    "overwrites-volumes": ("fields", "- spec.volumes[cache] "),
    "overwrites-init-containers": ("fields", "- spec.initContainers[crowd-z-init] "),
    "merges-mounts-by-name": ("fields", "- spec.containers[app].volumeMounts[/crowd-m-0] "),
    "loses-pull-policies": ("fields", "- spec.volumes[sample-image].image.pullPolicy "),
    "loses-probe-scheme": ("fields", ".httpGet.scheme "),
    "denies-claims": ("fields", "spec.volumes.persistentVolumeClaim, "),
    "strict-decoder": (
        "fields",
        "invented fields, such as podconformFutureField: it denied the request: unknown field",
    ),
    "crashes-on-value-from": ("protocol", "it denied the request: 'configMap'"),
    "reorders": ("order", 'in the order ["crowd-a-init"'),
    "not-idempotent": ("idempotence", "+ spec.initContainers[injected] "),
    "needs-name": ("protocol", "with no name"),
    "needs-labels": ("protocol", "the patch does not apply: add /metadata/labels/"),
    "wrong-uid": ("protocol", "response.uid"),
    "wrong-version": ("protocol", "v1beta1"),
    "no-patch-type": ("protocol", "response.patchType"),
    "code-as-text": ("protocol", "response.status.code"),
    "number-in-warnings": ("protocol", "response.warnings[0]"),
    "number-in-audit-annotations": ("protocol", "response.auditAnnotations.labels"),
    "overflows-int32": ("protocol", "must fit in an int32"),
    "word-in-timestamp": ("protocol", "must be a time"),
}
UNPROVEN = {
    "denies": "It changed no pod of pod 1",
    "refuses-image-volumes": "volume has no source",
    "never-mutates": "Never saw a mutation",
}


def test_every_broken_behaviour_is_tried():
    in_make_faults = {"short-body", "crashes-in-kube-system", "copies-annotation", "adds-too-much"}
    in_make_faults.add("namespace-from-object")
    assert {*FAULTS, *UNPROVEN, *in_make_faults, "hangs"} == set(
        BROKEN
    )  # a hang needs a connection: see test_command.py


@pytest.mark.parametrize("name", CORRECT)
def test_correct_webhook_passes(name):
    findings, text = probe_directly(CORRECT[name], OWNS[name])
    assert findings.exit_code == 0, text
    assert findings.mutated_coverage.missing == (["spec.hostNetwork"] if name == "denies-host-network" else [])
    assert ("on purpose:\n    pod 1 with spec.hostNetwork" in text) == (name == "denies-host-network")


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_caught_even_with_whole_lists_and_maps_allowed(name):
    generous = [
        "/spec/containers",
        "/spec/initContainers",
        "/spec/volumes",
        "/metadata/labels",
        "/metadata/annotations",
    ]
    findings, text = probe_directly(BROKEN[name], generous)
    check, evidence = FAULTS[name]
    assert (findings.exit_code, findings.outcome(ProbeCheck(check))) == (1, "failed"), text
    assert evidence in text


@pytest.mark.parametrize("name", UNPROVEN)
def test_neither_damage_nor_a_pass(name):
    findings, text = probe_directly(BROKEN[name], OWNS[name])
    assert findings.exit_code == 2
    assert UNPROVEN[name] in text
    assert "passed" not in text


def test_a_denied_object_takes_only_its_own_invented_field_with_it():
    def denies_host_paths(request):
        if any("hostPath" in volume for volume in request["object"]["spec"].get("volumes", [])):
            return denial(request, "hostPath volumes are forbidden")
        return noisy_labeller(request)

    findings, text = probe_directly(denies_host_paths, LABELLER_OWNS)
    assert findings.exit_code == 0, text
    assert "on purpose:\n    pod 1 with spec.volumes.hostPath, spec.volumes.hostPath.podconformFutureField:" in text


def test_to_deny_an_invented_field_is_no_policy_whatever_the_words():
    def denies_the_unknown(request):
        is_known = "podconformFutureField" not in str(request)
        return noisy_labeller(request) if is_known else denial(request, "forbidden by policy")

    assert probe_directly(denies_the_unknown, LABELLER_OWNS)[0].exit_code == 1


def test_one_choice_of_a_few_is_not_put_down_to_the_namespace():
    choices = random.Random(0)

    def picks_a_shard(request):
        pod = copy.deepcopy(request["object"])
        pod["metadata"].setdefault("labels", {}).setdefault("shard", choices.choice("ab"))
        return answer(request, difference(request["object"], pod))

    findings, text = probe_directly(picks_a_shard, ["/metadata/labels/shard"], pods=[TRIGGER_POD] * 4)
    assert not findings.remarks[ProbeCheck.NAMESPACE].warnings, text


def test_damage_to_mutated_pods_never_passes_for_want_of_a_trigger():
    findings, text = probe_directly(BROKEN["typed-1-25-when-mutating"], INJECTOR_OWNS, pods=[])
    assert findings.exit_code == 2
    assert "Never saw a mutation" in text


def test_a_trigger_among_the_generated_fields_is_found_and_used():
    def rebuilds_pods_with_a_subdomain(request):
        pod = request["object"]
        patch = difference(pod, labelled(round_trip(pod, 25), "a")) if "subdomain" in pod["spec"] else []
        return answer(request, patch)

    findings, text = probe_directly(rebuilds_pods_with_a_subdomain, LABELLER_OWNS, pods=[])
    assert "It mutates an ordinary pod with spec.subdomain" in text
    assert findings.mutated_coverage.missing == []


def test_a_field_that_turns_the_mutation_off_hides_no_other():
    def skips_pods_with_a_hostname(request):
        return answer(request, []) if "hostname" in request["object"]["spec"] else noisy_labeller(request)

    findings, text = probe_directly(skips_pods_with_a_hostname, LABELLER_OWNS, pods=[])
    assert findings.exit_code == 0
    assert findings.mutated_coverage.missing == ["spec.hostname"]
    assert "It did not mutate an ordinary pod with spec.hostname." in text


def test_unowned_additions_fail_with_the_flags_that_would_allow_them():
    findings, text = probe_directly(CORRECT["sidecar-injector"], [])
    assert findings.exit_code == 1
    assert all(pointer in text for pointer in INJECTOR_OWNS)


def test_exclusion_by_the_objects_namespace_is_a_warning():
    def skips_kube_system(request):
        skipped = request["object"]["metadata"].get("namespace") == "kube-system"
        return answer(request, []) if skipped else noisy_labeller(request)

    findings, text = probe_directly(skips_kube_system, LABELLER_OWNS, pods=[])
    assert findings.exit_code == 0
    assert "warned   namespace" in text
    assert "in kube-system, when only the request says so, it acted differently" in text


def test_a_value_that_varies_by_itself_is_not_blamed_on_the_namespace():
    counter = itertools.count()

    def stamps_once(request):
        stamped = "hostnameStamp" in request["object"]["spec"]
        return answer(request, [] if stamped else [add("/spec/hostnameStamp", next(counter))])

    findings, text = probe_directly(stamps_once, ["/spec/hostnameStamp"], pods=[])
    assert findings.exit_code == 0, text
    assert "warned" not in text


def test_damage_is_still_reported_when_the_webhook_then_dies():
    calls = itertools.count()

    def dies(request):
        if next(calls) > 10:
            raise CannotTell("it is gone")
        return BROKEN["overwrites-volumes"](request)

    findings, text = probe_directly(dies, INJECTOR_OWNS)
    assert findings.exit_code == 1
    assert "Stopped early: it is gone" in text


def test_a_denials_text_stays_text():
    _, text = probe_directly(lambda request: denial(request, "\x1b[2J\nVerdict: passed." + "x" * 9999), [])
    assert all(line.isprintable() and len(line) < 1000 for line in text.split("\n"))
    assert "\nVerdict: passed." not in text


def test_no_pass_when_most_fields_never_travel_on_a_mutated_pod():
    def only_lone_containers(request):
        spec = request["object"]["spec"]
        if len(spec["containers"]) > 1 or spec.get("schedulerName") == "mine":
            return answer(request, [])
        loss = [{"op": "remove", "path": "/spec/schedulingGates"}] * ("schedulingGates" in spec)
        return answer(request, [add("/spec/schedulerName", "mine"), *loss])

    findings, text = probe_directly(only_lone_containers, ["/spec/schedulerName"], pods=[])
    assert findings.exit_code != 0, text


def test_an_error_in_kube_system_alone_is_a_failure():
    findings, text = probe_directly(
        lambda r: {}["x"] if r["namespace"] == "kube-system" else noisy_labeller(r), LABELLER_OWNS
    )
    assert findings.outcome(ProbeCheck.PROTOCOL) == "failed"
    assert "in kube-system" in text


def test_damage_in_kube_system_alone_is_found():
    def spoils_system_pods(request):
        if request["namespace"] == "kube-system":
            return answer(request, [{"op": "remove", "path": "/spec/containers"}])
        return noisy_labeller(request)

    findings, text = probe_directly(spoils_system_pods, LABELLER_OWNS)
    assert findings.exit_code == 1
    assert "- spec.containers[" in text


@pytest.mark.parametrize(
    ("code", "denies", "exit_code"),
    [
        (403, [], 0),
        (500, [], 1),
        (503, [], 1),
        (400, [], 2),
        (404, [], 2),
        (200, [], 2),
        (None, [], 2),
        (None, ["host"], 0),
        (500, ["host"], 0),
        (None, ["other"], 2),
    ],
)
def test_a_denial_is_judged_by_its_code_and_never_by_its_words(code, denies, exit_code):
    words = "panic: host not found" if exit_code == 0 else "host networking is forbidden"

    def denies_the_host(request):
        return denial(request, words, code) if request["object"]["spec"].get("hostNetwork") else noisy_labeller(request)

    findings, text = probe_directly(denies_the_host, LABELLER_OWNS, pods=[], denies=denies)
    assert findings.exit_code == exit_code, text
    assert ("--denies TEXT" in text) == (exit_code == 2)


@pytest.mark.parametrize(
    ("value", "outcome"),
    [
        (lambda old, n, chance: f"2030-01-02T03:04:05.{n}Z", "passed"),
        (lambda old, n, chance: "a=1,b=2" if chance.random() < 7 / 8 else "b=2,a=1", "passed"),
        (lambda old, n, chance: chance.randbytes(8).hex(), "passed"),
        (lambda old, n, chance: f"{old},2030-01-02T03:04:05.{n}Z", "failed"),
        (lambda old, n, chance: f"{old},{chance.randbytes(8).hex()}", "failed"),
        (lambda old, n, chance: str(int(old or 0) + 1), "failed"),
    ],
    ids=["a time", "words in any order", "an id", "one more time", "one more id", "a count of its calls for the pod"],
)
def test_idempotence_excuses_only_what_varies_by_itself(value, outcome):
    calls, chance = itertools.count(), random.Random(0)

    def annotates(request):
        pod = copy.deepcopy(request["object"])
        annotations = pod["metadata"].setdefault("annotations", {})
        annotations["a"] = value(annotations.get("a", ""), next(calls), chance)
        return answer(request, difference(request["object"], pod))

    findings, text = probe_directly(annotates, ["/metadata/annotations/a"], pods=[])
    assert findings.outcome(ProbeCheck.IDEMPOTENCE) == outcome, text


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("replaces-dns-config", "dnsConfig.nameservers"),
        ("replaces-resources", "resources.claims"),
        ("adds-dns-option", ""),
    ],
)
def test_the_parent_of_a_field_that_it_writes_is_also_sent_without_that_field(name, lost):
    findings, text = probe_directly(BEHAVIOURS[name], OWNS[name])
    assert (findings.exit_code, lost in text) == (1 if lost else 0, True), text


@pytest.mark.parametrize(
    ("rewrite", "words"),
    [
        (lambda image: f"https://Mirror.Example/{image}", "is no valid reference"),
        (lambda image: image.partition("@")[0], "lacks its digest"),
        (lambda image: image if "@" in image else image.partition(":")[0], "lacks its tag"),
    ],
)
def test_a_broken_image_fails_with_no_api_server(rewrite, words):
    def rewrites(request):
        image = request["object"]["spec"]["containers"][0]["image"]
        is_done = image.startswith("https")
        patch = [] if is_done else [add("/spec/containers/0/image", rewrite(image))]
        return answer(request, [*patch, add("/spec/schedulerName", "other")])

    findings, text = probe_directly(rewrites, ["/spec/containers/*/image", "/spec/schedulerName"])

    assert (findings.outcome(ProbeCheck.VALIDITY), words in text) == ("failed", True), text


@pytest.mark.parametrize("words", ["KeyError", "ReadTimeout while fetching", "context deadline exceeded"])
def test_a_crash_fails_whatever_its_words(words):
    def crashes(request):
        if "valueFrom" in str(request["object"]):
            raise CallFailed(f"HTTP 500: {words}")
        return noisy_labeller(request)

    findings, text = probe_directly(crashes, LABELLER_OWNS)

    assert (findings.outcome(ProbeCheck.PROTOCOL), words in text) == ("failed", True), text
