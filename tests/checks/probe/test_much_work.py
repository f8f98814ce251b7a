"""A probe of many pods, or of huge patches, does little work and still gives a true verdict."""

import re
from types import SimpleNamespace

import pytest

from podconform.checks.probe.findings import ProbeCheck
from podconform.checks.probe.runner import Probe
from podconform.common.objects import merge_values
from podconform.engine.fields import Fields
from podconform.kube.api import ApiError
from podconform.pods.schema import builtin_schema
from podconform_fixtures.webhooks.correct import (
    INJECTOR_OWNS,
    TRIGGER,
    injected,
    injection,
    needs_sidecar,
    sidecar_injector,
)
from podconform_fixtures.webhooks.patches import add, answer
from support.probed_webhooks import TRIGGER_POD, probe_directly

PODS = [merge_values(TRIGGER_POD, {"metadata": {"labels": {"n": str(n)}}}) for n in range(1, 31)]
PODS[9]["metadata"]["labels"][TRIGGER] = "false"
FOLDER = {"folder": [f"pod {n}" for n in range(1, 31)]}


def is_last(pod):
    return pod["metadata"].get("labels", {}).get("n") == "30"


def test_many_pods_pass_and_the_report_says_which_were_swept():
    findings, text = probe_directly(sidecar_injector, INJECTOR_OWNS, PODS, groups=FOLDER)
    assert findings.exit_code == 0, text
    assert "Swept with every field: pod 1.\nSwept with every field: pod 10.\nOnly sent as they are (28): pod 2," in text
    assert "It left these alone (1): pod 10." in text


@pytest.fixture
def unswept(monkeypatch):
    """So that only the pods as they are can show a fault."""
    monkeypatch.setattr(Probe, "_try", lambda *_, **__: None)
    monkeypatch.setattr(Probe, "_repeat", lambda *_: None)


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        (lambda r: answer(r, [add("/spec/hostname", "a")]), ProbeCheck.FIELDS, "It damaged these (1): pod 30."),
        (lambda r: r["absent"], ProbeCheck.PROTOCOL, "pod 30: the call failed"),
        (lambda r: answer(r, injection(r["object"])), ProbeCheck.IDEMPOTENCE, "For pod 30, it changed its own"),
    ],
)
def test_a_fault_on_one_of_many_pods_fails(unswept, fault, check, words):
    findings, text = probe_directly(
        lambda r: (fault if is_last(r["object"]) else sidecar_injector)(r), INJECTOR_OWNS, PODS, groups=FOLDER
    )
    assert (findings.outcome(check), words in text) == ("failed", True), text


@pytest.mark.parametrize(("even_unchanged", "outcome"), [(False, "FAILED   validity"), (True, "Not validated, as")])
def test_the_answer_for_each_of_many_pods_is_validated(unswept, even_unchanged, outcome):
    def validated(pod):
        if is_last(pod) and (even_unchanged or not needs_sidecar(pod)):
            raise ApiError(422, "it is invalid")
        return pod

    validator = SimpleNamespace(validated=validated, fields=Fields(builtin_schema(), []))
    _, text = probe_directly(sidecar_injector, INJECTOR_OWNS, PODS, groups=FOLDER, validator=validator)
    assert (outcome in text, "pod 30: it is invalid" in text) == (True, True), text


def test_many_pods_that_are_all_left_alone_show_nothing(unswept):
    findings, text = probe_directly(lambda request: answer(request, []), INJECTOR_OWNS, PODS, groups=FOLDER)
    assert (findings.exit_code, "It changed no pod of folder" in text) == (2, True), text


@pytest.mark.parametrize("others", [1, 12])
def test_a_clusters_pod_that_is_mutated_already_is_only_sent_as_it_is(others):
    def minds_a_second_sidecar(request):
        pod = request["object"]
        return request["absent"] if "in-use" in str(pod["spec"]) and needs_sidecar(pod) else sidecar_injector(request)

    pods = [merge_values(injected(TRIGGER_POD), {"spec": {"subdomain": "in-use"}}), *PODS[:others]]
    findings, text = probe_directly(minds_a_second_sidecar, INJECTOR_OWNS, pods, groups=FOLDER, admitted={"pod 1"})
    assert findings.exit_code == 0, text
    assert re.search(r"Only sent as .*: pod 1[,.]", text)


def copies(source, value):
    return [add("/spec/a", {"a": value}), *({"op": "copy", "from": source, "path": f"/spec/a/{n}"} for n in range(60))]


@pytest.mark.parametrize(
    ("patch", "check"),
    [
        (copies("/spec/a", "x" * 5000), ProbeCheck.PROTOCOL),
        (copies("/spec/a/a", "x" * 100_000), ProbeCheck.PROTOCOL),
        (copies("/spec/a/a", "x" * 2000), ProbeCheck.FIELDS),
    ],
    ids=["each doubling", "each large", "within the limits"],
)
def test_sixty_copies_fail_within_a_few_reviews(patch, check):
    def copier(request):
        return answer(request, patch if request["object"]["spec"].get("volumes") else [])

    def only_for_full_pods(request):
        return copier(request) if len(request["object"]["spec"]["containers"]) > 1 else sidecar_injector(request)

    for behaviour, most in (copier, 30), (only_for_full_pods, 150):
        findings, text = probe_directly(behaviour, INJECTOR_OWNS)
        assert findings.outcome(check) == "failed", text
        assert findings.calls.answered + findings.calls.failed < most


def test_huge_patches_stop_no_probe_of_a_correct_webhook():
    def adds_a_large_annotation(request):
        pod = request["object"]
        large = [*injection(pod), add("/metadata/annotations/large", "x" * 60_000)]
        return answer(request, large if needs_sidecar(pod) else [])

    findings, text = probe_directly(adds_a_large_annotation, [*INJECTOR_OWNS, "/metadata/annotations/large"])
    assert findings.exit_code == 0, text
