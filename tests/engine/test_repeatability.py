"""The fixture webhooks, called in this process. `make faults` puts them behind an API server."""

import importlib
import json

import pytest

from podconform.checks.probe.findings import ProbeCheck
from podconform.checks.probe.variants import placed
from podconform.engine.repetition import Repetition
from podconform.engine.result import Findings
from podconform.engine.senders import DirectSender
from podconform.pods.merge import merge_pods
from podconform.pods.variation import Variation, differences, is_order
from podconform_fixtures.webhooks import repeatability as webhooks
from podconform_fixtures.webhooks.patches import add, answer, denial
from support.probed_webhooks import TRIGGER_POD, probe_directly

POD = placed(merge_pods(TRIGGER_POD, {"metadata": {"annotations": {webhooks.CPU: "200m", webhooks.DEBUG: "true"}}}))
WAYS = {
    "again": lambda repetition: repetition.again([POD]),
    "after": lambda repetition: repetition.after_others([POD], [], "elsewhere"),
    "beside": lambda repetition: repetition.beside_others([POD], []),
}


@pytest.fixture(autouse=True)
def _new_process():
    importlib.reload(webhooks)


def repeated(behaviour, way):
    sender = DirectSender("it", (), lambda body: json.dumps(behaviour(json.loads(body)["request"])).encode())
    repetition = Repetition(sender)
    WAYS[way](repetition)
    return repetition


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["stamping_injector", "picks_a_zone"])
def test_what_varies_by_itself_is_no_failure(name, way):
    repetition = repeated(getattr(webhooks, name), way)

    assert (repetition.judge(findings := Findings()), findings.warnings) == ("", [])
    assert repetition.compared > 10
    assert "metadata.annotations[example.com/call]" in repetition.variation.shapes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "way", "words"),
    [
        ("keeps_last_settings", "after", "env[CPU].value"),
        ("caches_by_name", "after", "what only another pod had"),
        ("appends_to_template", "again", "args["),
        ("shares_current_pod", "beside", "what only another pod had"),
    ],
)
def test_a_leak_fails(name, way, words):
    assert words in repeated(getattr(webhooks, name), way).failure


@pytest.mark.parametrize(
    "read", [lambda spec: spec["containers"][0]["image"], lambda spec: spec.get("serviceAccountName", "")]
)
def test_an_image_or_an_account_that_reaches_the_next_pod_fails(read):
    seen = [""]

    def lags(request):
        seen.append(read(request["object"]["spec"]))
        return answer(request, [add("/metadata/annotations/read", seen[-2])])

    assert "what only another pod had" in repeated(lags, "after").failure


def test_random_order_only_warns():
    repetition = repeated(webhooks.shuffles_variables, "again")

    assert not repetition.failure
    assert "spec.initContainers[injected].env" in repetition.order


@pytest.mark.parametrize(("code", "where"), [(403, "warning"), (500, "failure"), (429, "doubt")])
def test_a_later_refusal_fails_unless_it_is_meant(code, where):
    allowed = iter(range(5))

    def tires(request):
        return (
            denial(request, "too many pods", code)
            if next(allowed, None) is None
            else webhooks.stamping_injector(request)
        )

    repetition = repeated(tires, "again")

    findings = Findings()
    said = {"failure": repetition.judge(findings), "warning": findings.warnings, "doubt": findings.doubts}
    assert [name for name, text in said.items() if "too many pods" in str(text)] == [where]


@pytest.mark.slow
def test_the_probe_sees_a_setting_that_stays_for_good():
    findings, text = probe_directly(webhooks.stays_in_debug, webhooks.OWNS[webhooks.stays_in_debug], [POD])

    assert findings.outcome(ProbeCheck.REPEATABILITY) == "failed"
    assert "env[DEBUG].value" in text


def annotated(value, key="a"):
    return {"metadata": {"annotations": {key: value}}}


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        ("2030-01-02T03:04:05Z", "2030-01-02T03:05:00Z", False),
        ('{"at": 1893553445, "cpu": 1}', '{"at": 1893553500, "cpu": 1}', False),
        ('{"at": 1893553445, "cpu": 1}', '{"at": 1893553500, "cpu": 2}', True),
        ("100m", "200m", True),
    ],
)
def test_a_time_is_no_difference_and_hides_none(before, after, differs):
    assert bool(differences(annotated(before), annotated(after))) == differs


def test_words_in_another_order_are_order():
    (moved,), (changed,) = (differences(annotated("a,b,c"), annotated(value)) for value in ("c,a,b", "a,b,d"))

    assert is_order(moved)
    assert not is_order(changed)


def test_a_random_name_hides_nothing_else_of_its_item():
    def pod(name, image):
        return {"spec": {"containers": [{"name": name, "image": image}]}}

    paths = [change.path for change in differences(pod("proxy-1", "a"), pod("proxy-2", "b"))]

    assert paths == ["spec.containers[proxy-1].name", "spec.containers[proxy-1].image"]


def test_a_value_that_keeps_growing_is_not_random():
    seen = []

    def remembers(request):
        seen.append("call")
        return answer(request, [add("/metadata/annotations/calls", ",".join(seen))])

    assert "grows with each call" in repeated(remembers, "again").failure


def test_a_random_name_excuses_one_entry_and_not_a_second():
    def with_volumes(*names):
        return {"metadata": {}, "spec": {"volumes": [{"name": name} for name in names]}}

    def beyond_chance(other):
        return Variation().beyond_chance(with_volumes("a1"), other, lambda: with_volumes("b2"))

    assert beyond_chance(with_volumes("c3")) == []
    assert [change.path for change in beyond_chance(with_volumes("a1", "c3"))] == ["spec.volumes[c3]"]
