"""Which webhook gets the blame, and which pods and namespaces are chosen."""

from dataclasses import replace
from types import SimpleNamespace

from podconform.audit import pace
from podconform.audit.damage import is_rewrite
from podconform.audit.pods import PLAIN_POD, by_webhooks, losses, within_policy
from podconform.audit.reach import labelled_for, namespace_groups, namespace_named_by
from podconform.audit.summary import Summary
from podconform.audit.verdicts import Observation, judge
from podconform.common.objects import labels_of, merge_values
from podconform.pods.diff import diff_pods
from podconform.pods.workloads import WORKLOADS
from podconform.review.hooks import Hook, Namespace
from podconform.review.practices import Finding, Level, Rule

A, B = HOOKS = [Hook(name, {"name": name}) for name in "ab"]
HERE = Namespace("here", {})


def changes(before, after):
    return diff_pods(merge_values(PLAIN_POD, {"spec": before}), merge_values(PLAIN_POD, {"spec": after}))


def seen(*hooks, lost=(), mutated=True):
    gone = changes(dict.fromkeys(lost, "x"), {})
    return Observation("a pod", frozenset(hooks), frozenset(hooks), mutated, gone)


def blamed(*observations):
    return [(set(damage.candidates), damage.likeliest) for damage in judge(HOOKS, observations).damage]


def test_a_webhook_that_mutated_alone_without_loss_is_cleared():
    assert blamed(seen(A), seen(A, B, lost=["hostname"])) == [({B}, None)]


def test_a_webhook_that_only_watched_stays_a_candidate():
    assert blamed(seen(A, mutated=False), seen(A, B, lost=["hostname"])) == [({A, B}, B)]


def test_known_damage_neither_accuses_nor_clears_a_companion():
    verdicts = judge(HOOKS, [seen(A, B, lost=["hostname"]), seen(A, lost=["hostname"])])

    assert [damage.candidates for damage in verdicts.damage] == [{A}]
    assert "would hide its own" in verdicts.unproven[B]


def test_a_further_loss_is_not_put_down_to_the_known_culprit():
    assert blamed(seen(A, lost=["hostname"]), seen(A, B, lost=["hostname", "subdomain"]))[1][0] == {A, B}


def test_beside_another_a_webhook_passes_only_for_a_change_that_the_other_does_not_make():
    def with_marks(observation, *marks):
        return replace(observation, marks=frozenset(marks))

    alone = with_marks(seen(A), "label")

    assert judge(HOOKS, [alone, with_marks(seen(A, B), "label", "sidecar")]).passed == [A, B]
    alike = with_marks(seen(A, Hook("c", {"name": "c"})), "label", "sidecar")
    assert judge(HOOKS, [alone, alike, with_marks(seen(A, B), "label", "sidecar")]).passed == [A, B]
    assert "may all be by a" in judge(HOOKS, [alone, with_marks(seen(A, B), "label")]).unproven[B]
    assert judge(HOOKS, [with_marks(seen(A, B), "label", "sidecar")]).passed == []


def test_dry_runs_keep_to_their_rate(monkeypatch):
    now, sent = [100.0], []
    monkeypatch.setattr(
        pace, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=lambda s: now.append(now.pop() + s))
    )
    paced = pace.Pace(qps=4)

    for _ in range(3):
        paced.send(lambda: sent.append(now[0]))

    assert sent == [100, 100.25, 100.5]


def test_one_doubt_outweighs_a_clean_run():
    verdicts = judge([A], [seen(A), Observation("another", doubts={A: "it failed open"})])

    assert (verdicts.passed, Summary(verdicts).exit_code) == ([], 2)


def test_only_a_must_of_good_practice_fails_the_audit():
    verdicts = judge([A], [seen(A)])

    codes = {level: Summary(verdicts, {A: [Finding(Rule.TIMEOUT, level, "")]}).exit_code for level in Level}

    assert codes == {Level.MUST: 1, Level.ADVICE: 0, Level.UNCHECKED: 0}


def test_a_namespace_that_no_webhook_serves_gives_no_pass():
    assert Summary(judge([], []), elsewhere=[A]).exit_code == 2


def test_a_value_back_at_its_default_is_a_loss_and_a_new_value_is_not():
    found = changes({"dnsPolicy": "Default", "schedulerName": "a"}, {"dnsPolicy": "ClusterFirst", "schedulerName": "b"})

    assert [change.path for change in losses(found)] == ["spec.dnsPolicy"]


def test_only_a_container_that_a_person_wrote_may_be_moved_to_the_front():
    app, proxy = {"name": "app"}, {"name": "proxy"}
    before, after = ({"spec": {"containers": order}} for order in ([app, proxy], [proxy, app]))
    (change,) = diff_pods(before, after)

    assert is_rewrite(change, [change], before, after, written=before)
    assert not is_rewrite(change, [change], before, after, written={"spec": {"containers": [app]}})


def test_the_api_servers_additions_do_not_count_as_a_mutation():
    tolerations = [{"key": "node.kubernetes.io/not-ready"}, {"key": "example.com/gpu"}]

    found = by_webhooks(changes({}, {"priority": 0, "serviceAccountName": "default", "tolerations": tolerations}))

    assert [change.after for change in found] == tolerations[1:]


def test_a_generated_value_outranks_what_policy_would_like():
    pod = within_policy(merge_values(PLAIN_POD, {"spec": {"securityContext": {"runAsNonRoot": False}}}))

    assert pod["spec"]["securityContext"] == {"runAsNonRoot": False, "seccompProfile": {"type": "RuntimeDefault"}}


def test_labels_lead_to_one_webhook_and_past_another():
    wanted = Hook("", {"objectSelector": {"matchLabels": {"inject": "yes"}}})
    opt_out = Hook("", {"objectSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}})

    assert labels_of(labelled_for(wanted, PLAIN_POD, HERE, [wanted, opt_out])) == {"inject": "yes", "skip": "true"}


def test_a_plain_condition_is_satisfied_and_a_negated_one_is_not_tripped():
    expressions = ["object.metadata.labels['a/b'] == 'on'", "!('mirror' in object.metadata.annotations)"]
    hook = Hook("", {"matchConditions": [{"expression": expression} for expression in expressions]})

    pod = labelled_for(hook, PLAIN_POD, HERE)

    assert pod["metadata"] == PLAIN_POD["metadata"] | {"labels": {"a/b": "on"}}


def test_the_least_restricted_namespace_stands_for_those_with_the_same_webhooks():
    hook = Hook("", {"namespaceSelector": {"matchLabels": {"mesh": "on"}}})
    strict = Namespace("a", {"mesh": "on", "pod-security.kubernetes.io/enforce": "restricted"})
    free = Namespace("b", {"mesh": "on"})

    assert namespace_groups([HERE, strict, free], [hook])[frozenset([hook])] == [free, strict]
    assert hook.serves(Namespace("unreadable", None)) is None


def test_a_mutator_of_pods_and_workloads_is_sound_only_when_both_were_tested():
    hook = Hook("c", {"name": "c", "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "resources": ["*"]}]})
    workload = replace(seen(hook, mutated=False), workload=WORKLOADS[0])

    assert "leave a Deployment intact" in judge([hook], [seen(hook)]).unproven[hook]
    assert judge([hook], [seen(hook), workload]).passed == [hook]


def test_a_namespace_that_a_condition_rules_out_is_not_advised():
    conditions = [{"expression": "!(request.namespace in ['kube-system'])"}]

    assert namespace_named_by(Hook("c", {"matchConditions": conditions})) is None
