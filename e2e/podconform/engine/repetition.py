"""Sends one pod again, after other pods and beside them. What is random is learnt from the webhook's own answers."""

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice

from podconform.common.objects import Json, dig, merge_values
from podconform.common.text import abridged, one_line
from podconform.common.waiting import consistently
from podconform.engine.result import Findings
from podconform.engine.senders import Sender
from podconform.engine.trial import Trial, Trials, fate_of, is_about_the_pod, judge
from podconform.kube.api import ApiError
from podconform.pods.changes import Change, Kind, describe
from podconform.pods.diff import diff_pods
from podconform.pods.generation.collisions import colliding_pods
from podconform.pods.merge import merge_pods
from podconform.pods.variation import Variation, differences, grows, is_order

Setting = tuple[str, str]  # `labels` or `annotations`, and a key

_MARK = re.compile("podconform[0-9a-f]{8}x")
_OPPOSITES = {"true": "false", "enabled": "disabled", "on": "off", "yes": "no", "info": "debug"}

_TIMES = 24  # Go walks a map of two keys in the same order seven times in eight
_MOST = 8  # settings, or additions, that each get a pod
_AT_ONCE = 6
_ROUNDS = 6
_A_TICK = 1.1  # seconds
_OPPOSITES |= {value: key for key, value in _OPPOSITES.items()}


def marked(pod: Json) -> Json:
    """The pod with more of everything that a webhook may copy, each with a new mark or number. It keeps its name."""
    mark, number = _new_mark(), 1000 + secrets.randbelow(9000)
    names = [f"{mark}-{letter}" for letter in "bca"]
    entries = {f"example.com/{name}": mark for name in names}
    container = {
        "image": f"registry.example/{mark}:1",
        "env": [{"name": name.replace("-", "_"), "value": mark} for name in names],
        "securityContext": {"runAsUser": number},
    }
    others = [
        container | {"name": name, "ports": [{"containerPort": number + index}], "resources": _cpu(number % 900 + 9)}
        for index, name in enumerate(names)
    ]
    first = {"name": pod["spec"]["containers"][0]["name"]} | container
    spec = {
        "containers": [first, *others],
        "volumes": [{"name": name, "emptyDir": {}} for name in names],
        "imagePullSecrets": [{"name": mark}],
        "tolerations": [{"key": mark, "operator": "Exists"}],
        "securityContext": {"runAsUser": number, "fsGroup": number},
    }
    own = {"spec": {"containers": [{"name": first["name"], "image": pod["spec"]["containers"][0].get("image")}]}}
    # Its own image may be what triggers the webhook.
    return merge_pods(merge_pods(pod, {"metadata": {"labels": entries, "annotations": entries}, "spec": spec}), own)


def with_another_image(pod: Json) -> Json:
    first = {"name": pod["spec"]["containers"][0]["name"], "image": f"registry.example/{_new_mark()}:1"}
    return merge_pods(pod, {"spec": {"containers": [first]}})


def with_another_account(pod: Json) -> Json:
    """An API server refuses it, as there is no such account, so only a direct call brings it to the webhook."""
    return merge_values(pod, {"spec": dict.fromkeys(("serviceAccountName", "serviceAccount"), _new_mark())})


def renamed(pod: Json) -> Json:
    return merge_values(pod, {"metadata": {"name": _new_mark()}})


def unnamed(pod: Json) -> Json:
    """As a controller makes it, so that all such pods look alike to a webhook that goes by the name."""
    metadata = {key: value for key, value in pod["metadata"].items() if key != "name"}
    return pod | {"metadata": metadata | {"generateName": "podconform-"}}


def foreign_marks(pod: Json, answer: Json) -> set[str]:
    """The marks of other pods in the answer for this one."""
    return set(_MARK.findall(json.dumps(answer).lower())) - set(_MARK.findall(json.dumps(pod)))


def settings_of(pod: Json, most: int | None = None) -> list[Setting]:
    """`most` holds for each kind. Labels come first, as they are more often a trigger than a setting."""
    keys = {kind: list(dig(pod, "metadata", kind, default={})) for kind in ("labels", "annotations")}
    return [(kind, key) for kind in keys for key in keys[kind][:most]]


def with_fewer_settings(pod: Json, most: int) -> Iterator[tuple[str, Json, dict[str, Json]]]:
    """The words for each such pod, the pod, and the pods that have what it lacks. Those with fewest come first."""
    settings = settings_of(pod)
    for setting in settings_of(pod, most) if len(settings) > 2 else ():
        yield f"a pod with only {setting[1]}", _keeping(pod, {setting}), {"a pod with more settings": pod}
    for setting in settings_of(pod, most):
        changed = with_another(pod, setting, dig(pod, "metadata", *setting))
        between = {"a pod with it": pod, "a pod with another value for it": changed}
        yield f"a pod without {setting[1]}", _keeping(pod, set(settings) - {setting}), between


def with_another(pod: Json, setting: Setting, value: str) -> Json:
    """With a value of the same sort, which the webhook is likely to accept."""
    if value in _OPPOSITES:
        other = _OPPOSITES[value]
    elif re.search(r"\d", value):
        other = re.sub(r"\d{1,9}(?=\D*$)", lambda number: str(int(number[0]) + 1), value)
    else:
        other = value + _new_mark()
    return merge_values(pod, {"metadata": {setting[0]: {setting[1]: other}}})


def settings_added(changes: Iterable[Change]) -> Iterator[tuple[Setting, str]]:
    """A label or an annotation that a webhook writes is often one that it reads."""
    for change in changes:
        match change.place.location:
            case ("metadata", "labels" | "annotations" as kind, str(key)) if change.kind == Kind.ADDED:
                yield (kind, key), str(change.after)


def _keeping(pod: Json, settings: set[Setting]) -> Json:
    metadata = {key: value for key, value in pod["metadata"].items() if key not in ("annotations", "labels")}
    for kind, key in sorted(settings):
        metadata.setdefault(kind, {})[key] = pod["metadata"][kind][key]
    return pod | {"metadata": metadata}


def _cpu(millicores: int) -> Json:
    return {kind: {"cpu": f"{millicores}m"} for kind in ("requests", "limits")}


def _new_mark() -> str:
    return f"podconform{secrets.token_hex(4)}x"


@dataclass
class _Watched:
    words: str
    pod: Json
    first: Json  # the answer that later ones are compared with
    was_studied: bool = False


class Repetition:
    """Only the first failure is kept, as one leak shows in many answers."""

    def __init__(self, sender: Sender) -> None:
        self._sender, self.control, self.admit = sender, sender.control, sender.admit
        self.failure, self.order = "", ""  # the second is a warning
        self.variation, self.compared = Variation(), 0
        self._refusals = Trials[Json]()  # of pods that had been admitted
        self._earliest: dict[str, Json] = {}  # by the pod

    def begin(self, triggers: Sequence[Json]) -> None:
        """For a webhook that has seen no pod yet: a setting that it keeps for good shows only against these answers."""
        for pod in triggers:
            for _, lesser, _ in with_fewer_settings(pod, _MOST):
                with suppress(ApiError):
                    self._earliest[repr(lesser)] = self.admit(lesser)

    def again(self, triggers: Sequence[Json]) -> None:
        """Also with several of everything, since a webhook may copy those in any order."""
        for words, pod in (*(("a pod", pod) for pod in triggers), ("a full pod", marked(triggers[0]))):
            if not (watched := self._watch(words, pod)):
                continue
            answers = [answer for _ in range(_TIMES) if (answer := self._ask(watched, "sent again"))]
            for answer in answers:
                if uneven := [change for change in self._compare(watched, answer) if change.kind != Kind.CHANGED]:
                    self._fail(f"Sent again, {words} got another answer:", uneven)
            self.variation.learn(watched.first, [watched.first, *answers])
            if grows(answers):
                self._fail(f"The answer for {words} grows with each call:", differences(answers[0], answers[-1]))

    def after_others(self, triggers: Sequence[Json], untouched: Sequence[Json], elsewhere: str) -> None:
        """`elsewhere` is another namespace. A pod that lacks a setting is first seen before any that has it."""
        plans: list[tuple[_Watched | None, dict[str, Json]]] = []
        for pod in triggers:
            for words, lesser, between in with_fewer_settings(pod, _MOST):
                plans.append((self._watch(words, lesser), between))
        for pod in untouched:
            plans.append((self._watch("a pod with no trigger", pod), {"a pod with one": marked(triggers[0])}))
        for pod in triggers:
            if watched := self._watch("a pod", pod):
                plans.append((watched, dict(self._others_for(watched, elsewhere))))
        for watched, between in plans:
            for words, other in between.items():
                if self.failure or not watched:
                    break
                self._pass_by(words, other)
                if answer := self._ask(watched, f"after {words}"):
                    self._judge(watched, answer, f"After {words}")

    def beside_others(self, triggers: Sequence[Json], untouched: Sequence[Json]) -> None:
        crowd = []
        for pod in map(renamed, islice(cycle([*triggers, *untouched]), _AT_ONCE)):
            # A policy may deny what a marked pod has.
            if watched := self._watch("a pod", marked(pod)) or self._watch("a pod", pod):
                crowd.append(watched)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            rounds = list(pool.map(lambda one: [self._ask(one, "beside others") for _ in range(_ROUNDS)], crowd))
            for watched, answers in zip(crowd, rounds, strict=True):
                for answer in filter(None, answers):
                    self._judge(watched, answer, "Sent at the same time as other pods", pool)

    def judge(self, findings: Findings) -> str:
        """Returns the failure, or nothing, and adds all else to `findings`."""
        places = one_line(abridged(sorted(self.variation.shapes), 6), 600)
        findings.note(
            f"Answers compared: {self.compared}." + (f" These vary by themselves: {places}." if places else "")
        )
        if self.order:
            findings.warn(self.order)
        return judge(self._refusals, findings, self._sender.webhook) or self.failure

    def _others_for(self, watched: _Watched, elsewhere: str) -> Iterator[tuple[str, Json]]:
        pod = watched.pod
        yield "another pod of the same name", marked(pod)
        yield "a pod with another image and no name", unnamed(with_another_image(marked(pod)))
        yield "a pod with no name", unnamed(marked(pod))
        yield "a second pod with no name", unnamed(marked(pod))
        yield "a pod in another namespace", merge_values(marked(pod), {"metadata": {"namespace": elsewhere}})
        yield "a pod of another name", renamed(marked(pod))
        yield "a pod with another ServiceAccount", with_another_account(pod)
        changes = diff_pods(self.control(pod), watched.first)
        own = [(setting, dig(pod, "metadata", *setting)) for setting in settings_of(pod, _MOST)]
        for setting, value in (*own, *islice(settings_added(changes), _MOST)):
            yield f"a pod with another {setting[1]}", with_another(pod, setting, value)
        colliding = (item for item in colliding_pods(pod, changes).items() if "its own" in item[0])
        for words, other in islice(colliding, _MOST):
            yield f"a pod {words}", other

    def _watch(self, words: str, pod: Json) -> _Watched | None:
        """None if the pod is refused from the start, which other checks judge."""
        if self.failure or not self._pass_by(words, pod):  # this answer may still bear the pod before
            return None
        watched = _Watched(words, pod, {})
        first, second = (self._ask(watched, "sent again") for _ in range(2))
        if not first or not second:
            return None
        watched.first = self._earliest.pop(repr(pod), first)
        self.variation.learn(watched.first, [first, second])
        return watched

    def _pass_by(self, words: str, pod: Json) -> bool:
        try:
            self._expect_no_mark(words, pod, self.admit(pod))
        except ApiError as error:
            if not is_about_the_pod(error):
                raise
            return False
        return True

    def _ask(self, watched: _Watched, when: str) -> Json | None:
        try:
            answer = self.admit(watched.pod)
        except ApiError as error:
            if not is_about_the_pod(error):
                raise
            name = f"{watched.words} that had been admitted, {when}"
            self._refusals.append(Trial(name, fate_of(error, self._sender.denies), str(error)))
            return None
        self._expect_no_mark(watched.words, watched.pod, answer)
        return answer

    def _expect_no_mark(self, words: str, pod: Json, answer: Json) -> None:
        if marks := foreign_marks(pod, answer):
            changes = diff_pods(pod, answer)
            leaked = [c for c in changes if any(mark in f"{c.path}{c.after}".lower() for mark in marks)]
            self._fail(f"The answer for {words} holds what only another pod had:", leaked)

    def _compare(self, watched: _Watched, answer: Json) -> list[Change]:
        """The differences, apart from order, of which it warns."""
        self.compared += 1
        changes = differences(watched.first, answer)
        if moved := [change for change in changes if is_order(change)]:
            heading = "The same pod gets these in another order from one call to the next; sort them:"
            self.order = self.order or "\n".join([heading, *describe(moved)])
        return [change for change in changes if not is_order(change)]

    def _judge(self, watched: _Watched, answer: Json, when: str, pool: ThreadPoolExecutor | None = None) -> None:
        changes = self._compare(watched, answer)
        if not self.failure and not watched.was_studied and self.variation.unexplained(changes):
            self._study(watched, pool)
        if unexplained := self.variation.unexplained(changes):
            self._fail(f"{when}, {watched.words} got another answer than before:", unexplained)

    def _study(self, watched: _Watched, pool: ThreadPoolExecutor | None) -> None:
        """Two answers miss a rare choice, a slow clock, and a replica that only a second connection reaches."""
        answers: list[Json] = []

        def ask(_: object = None) -> None:
            with suppress(ApiError):
                answers.append(self.admit(watched.pod))

        for _ in range(_TIMES):
            ask()
        consistently(ask, seconds=_A_TICK)
        if pool:
            list(pool.map(ask, range(_TIMES)))
        self.variation.learn(watched.first, answers[1:])
        watched.was_studied = True

    def _fail(self, heading: str, changes: list[Change]) -> None:
        self.failure = self.failure or "\n".join([heading, *describe(changes)])
