"""Sends one pod again, after other pods and beside them. What is random is learnt from the webhook's own answers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice

from podconform.cluster.api import ApiError
from podconform.cluster.waiting import consistently
from podconform.core.objects import Json, dig, merge_values
from podconform.core.pods.changes import Change, Kind, describe
from podconform.core.pods.diff import diff_pods
from podconform.core.repeatability import others
from podconform.core.repeatability.answers import differences, grows, is_order, place_of, random_places
from podconform.core.text import abridged, one_line
from podconform.core.valid_output.collisions import colliding_pods
from podconform.harness.field_sweep import Send, is_about_the_pod, is_on_purpose

_TIMES = 24  # Go walks a map of two keys in the same order seven times in eight
_MOST = 8  # settings, or additions, that each get a pod
_AT_ONCE = 6
_ROUNDS = 6
_A_TICK = 1.1  # seconds


@dataclass
class _Watched:
    words: str
    pod: Json
    first: Json  # the answer that later ones are compared with
    was_studied: bool = False


@dataclass
class Repetition:
    """`control` and `admit` are a sender's. Only the first failure is kept, as one leak shows in many answers."""

    control: Send
    admit: Send
    failure: str = ""
    warnings: dict[str, str] = field(default_factory=dict)  # by their subject
    random: set[str] = field(default_factory=set)
    compared: int = 0
    _earliest: dict[str, Json] = field(default_factory=dict)  # by the pod

    def begin(self, triggers: Sequence[Json]) -> None:
        """For a webhook that has seen no pod yet: a setting that it keeps for good shows only against these answers."""
        for pod in triggers:
            for _, lesser, _ in others.with_fewer_settings(pod, _MOST):
                with suppress(ApiError):
                    self._earliest[repr(lesser)] = self.admit(lesser)

    def again(self, triggers: Sequence[Json]) -> None:
        """Also with several of everything, since a webhook may copy those in any order."""
        for words, pod in (*(("a pod", pod) for pod in triggers), ("a full pod", others.marked(triggers[0]))):
            if not (watched := self._watch(words, pod)):
                continue
            answers = [answer for _ in range(_TIMES) if (answer := self._ask(watched, "sent again"))]
            for answer in answers:
                changes = self._compare(watched, answer)
                if uneven := [change for change in changes if change.kind != Kind.CHANGED]:
                    self._fail(f"Sent again, {words} got another answer:", uneven)
                self.random |= set(map(place_of, changes))
            if grows(answers):
                self._fail(f"The answer for {words} grows with each call:", differences(answers[0], answers[-1]))

    def after_others(self, triggers: Sequence[Json], untouched: Sequence[Json], elsewhere: str) -> None:
        """`elsewhere` is another namespace. A pod that lacks a setting is first seen before any that has it."""
        plans: list[tuple[_Watched | None, dict[str, Json]]] = []
        for pod in triggers:
            for words, lesser, between in others.with_fewer_settings(pod, _MOST):
                plans.append((self._watch(words, lesser), between))
        for pod in untouched:
            plans.append((self._watch("a pod with no trigger", pod), {"a pod with one": others.marked(triggers[0])}))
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
        for pod in map(others.renamed, islice(cycle([*triggers, *untouched]), _AT_ONCE)):
            # A policy may deny what a marked pod has.
            if watched := self._watch("a pod", others.marked(pod)) or self._watch("a pod", pod):
                crowd.append(watched)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            rounds = list(pool.map(lambda one: [self._ask(one, "beside others") for _ in range(_ROUNDS)], crowd))
            for watched, answers in zip(crowd, rounds, strict=True):
                for answer in filter(None, answers):
                    self._judge(watched, answer, "Sent at the same time as other pods", pool)

    @property
    def note(self) -> str:
        random = f" These vary by themselves: {one_line(abridged(sorted(self.random), 6), 600)}." if self.random else ""
        return f"Answers compared: {self.compared}.{random}"

    def _others_for(self, watched: _Watched, elsewhere: str) -> Iterator[tuple[str, Json]]:
        pod = watched.pod
        yield "another pod of the same name", others.marked(pod)
        yield "a pod with another image and no name", others.unnamed(others.with_another_image(others.marked(pod)))
        yield "a pod with no name", others.unnamed(others.marked(pod))
        yield "a second pod with no name", others.unnamed(others.marked(pod))
        yield "a pod in another namespace", merge_values(others.marked(pod), {"metadata": {"namespace": elsewhere}})
        yield "a pod of another name", others.renamed(others.marked(pod))
        yield "a pod with another ServiceAccount", others.with_another_account(pod)
        changes = diff_pods(self.control(pod), watched.first)
        own = [(setting, dig(pod, "metadata", *setting)) for setting in others.settings_of(pod, _MOST)]
        for setting, value in (*own, *islice(others.settings_added(changes), _MOST)):
            yield f"a pod with another {setting[1]}", others.with_another(pod, setting, value)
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
        self.random |= random_places(watched.first, [first, second])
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
            said = f"{watched.words} that had been admitted was refused when {when}: {one_line(str(error), 600)}"
            if is_on_purpose(str(error)):
                self.warnings.setdefault("denial", f"Not tested, as {said}")
            else:
                self._fail(said[0].upper() + said[1:], [])
            return None
        self._expect_no_mark(watched.words, watched.pod, answer)
        return answer

    def _expect_no_mark(self, words: str, pod: Json, answer: Json) -> None:
        if marks := others.foreign_marks(pod, answer):
            changes = diff_pods(pod, answer)
            leaked = [c for c in changes if any(mark in f"{c.path}{c.after}".lower() for mark in marks)]
            self._fail(f"The answer for {words} holds what only another pod had:", leaked)

    def _compare(self, watched: _Watched, answer: Json) -> list[Change]:
        """The differences, apart from order, of which it warns."""
        self.compared += 1
        changes = differences(watched.first, answer)
        if moved := [change for change in changes if is_order(change)]:
            heading = "The same pod gets these in another order from one call to the next; sort them:"
            self.warnings.setdefault("order", "\n".join([heading, *describe(moved)]))
        return [change for change in changes if not is_order(change)]

    def _judge(self, watched: _Watched, answer: Json, when: str, pool: ThreadPoolExecutor | None = None) -> None:
        changes = self._compare(watched, answer)
        if not self.failure and not watched.was_studied and {place_of(c) for c in changes} - self.random:
            self._study(watched, pool)
        if unexplained := [change for change in changes if place_of(change) not in self.random]:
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
        self.random |= random_places(watched.first, answers[1:])
        watched.was_studied = True

    def _fail(self, heading: str, changes: list[Change]) -> None:
        self.failure = self.failure or "\n".join([heading, *describe(changes)])
