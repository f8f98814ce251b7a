"""Finds pods for each webhook of the subject that none of the target's own reaches."""

from contextlib import suppress
from dataclasses import replace

from podconform.common.errors import Inconclusive, Unsupported
from podconform.common.objects import Json, labels_of, merge_values
from podconform.common.selectors import NAME_LABEL, labels_meeting, namespace_labels_meeting
from podconform.deploy.environment import Environment
from podconform.deploy.sandbox import holds_once_seen
from podconform.deploy.subject import Subject
from podconform.engine.admission import Admission, NotAdmitted
from podconform.engine.trial import Fate
from podconform.kube.api import ApiError
from podconform.review.hooks import Hook, Namespace, is_mutator, sees_new_pods, triggers
from podconform.target.model import Triggers


def reach_every_mutator(environment: Environment, subject: Subject) -> None:
    """Adds to the target's triggers. `configuration/every-mutator-tested` names a webhook that this does not reach."""
    hooks = [hook for hook in subject.hooks() if is_mutator(hook.entry)]
    environment.ledger.enrol(hook.entry for hook in hooks)
    for hook in hooks if hooks[1:] else []:
        target = environment.target
        if any(
            _reaches(environment, subject, hook, group, pod) for group in target.all_triggers for pod in _pods(group)
        ):
            continue
        labels = namespace_labels_meeting(hook.entry.get("namespaceSelector") or {}, target.namespace_labels)
        others = [group.namespace_labels for group in target.all_triggers if group.namespace_labels != labels]
        taken = environment.homes | {each.get(NAME_LABEL) for each in others}
        if NAME_LABEL in labels and (labels[NAME_LABEL] in taken or not environment.is_disposable):
            continue
        group = Triggers(labels, made_for=hook.name)
        pod = merge_values(target.trigger, {"metadata": triggers(hook)})
        pod["metadata"]["labels"] = labels_meeting(hook.entry.get("objectSelector") or {}, labels_of(pod))
        if found := _reaches(environment, subject, hook, group, pod):
            environment.target = replace(target, more_triggers=(*target.more_triggers, found))


def _pods(group: Triggers) -> tuple[Json, ...]:
    return *group.mutated, *group.untouched, *(group.unseen if group.made_for else ())


def _reaches(environment: Environment, subject: Subject, hook: Hook, group: Triggers, pod: Json) -> Triggers | None:
    """If the pod reaches the webhook in such a namespace: the group with that pod alone, in the role that it has."""
    if not hook.may_see(Namespace("podconform", group.namespace_labels), pod):
        return None
    if not sees_new_pods(hook.entry):
        return replace(group, unseen=(pod,))
    with environment.using(replace(group, mutated=(), untouched=(pod,))), suppress(ApiError, Inconclusive, Unsupported):
        admission = Admission(environment, subject, environment.new_sandbox())
        before = admission.count()
        try:
            is_mutated = _is_mutated(admission, pod)
        except AssertionError as refusal:  # the checks then quote it
            is_mutated = not (isinstance(refusal, NotAdmitted) and refusal.fate == Fate.DENIED)
        if (admission.count() - before).by_name[hook.name]:
            return replace(group, mutated=(pod,)) if is_mutated else replace(group, untouched=(pod,))
    return None


def _is_mutated(admission: Admission, part: Json) -> bool:
    def submit() -> bool:
        return admission.submit(admission.held(admission.environment.examples.pod("plain"), part)).is_mutated

    return submit() or holds_once_seen(admission.environment.target.manifests, submit)
