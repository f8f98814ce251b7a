"""Every field of a Pod, merged into one pod after another and sent as dry runs. All three commands sweep this way."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from podconform.common.documents import Location
from podconform.common.objects import Json, leaves
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import Send, Sender
from podconform.engine.trial import Fate, Trial, fate_of, is_about_the_pod, is_declared
from podconform.kube.api import ApiError
from podconform.pods.changes import Change, Kind
from podconform.pods.diff import diff_pods
from podconform.pods.generation.bisection import Batch, Bisected, drop_rejected
from podconform.pods.generation.pods import batches, build_pod
from podconform.pods.generation.samples import Sample, without_invented
from podconform.pods.schema import FieldPath, PodSchema

IsEngaged = Callable[[AdmissionResult], bool]  # whether the webhook did to this pod what the sweep is about
Refusals = dict[str, list[Batch]]  # by the reason given

ATTEMPTS = 160  # for one batch, so that a cluster or webhook that refuses most things still gets a quick verdict
_INVENTED_ATTEMPTS = 6  # a strict decoder refuses every invented field, and naming each would tell nothing more
_MOST_PARENTS = 24
_PODS_KEPT = 32  # above the number of batches, or each would be sent again at every step
_NAMES_STORAGE = {"persistentVolumeClaim", "volumeClaimTemplate"}
_LEFT_ALONE = "left alone"


@dataclass(frozen=True)
class Sweep:
    results: list[AdmissionResult]
    valid: Bisected  # with no webhook in the path
    rejected: Refusals  # only with the webhook in the path
    fates: dict[str, Trial[Any]]  # of those, by the reason given
    suppresses_mutation: list[Batch]  # with these, the pod was not engaged

    def trials(self, name: Callable[[list[Batch]], str]) -> list[Trial[Any]]:
        """Those that the webhook kept out. `name` has the words for a pod with some fields."""
        return [replace(self.fates[reason], name=name(groups)) for reason, groups in self.rejected.items()]


class FieldSweep:
    """Finds the pods that carry as many fields on one base pod as the cluster and its webhooks will take."""

    def __init__(self, sender: Sender, base: Json, finish: Send = lambda pod: pod) -> None:
        self._sender, self._base, self._finish = sender, base, finish
        self._control, self._admit = sender.control, sender.admit
        self._refusals: dict[tuple[Send, tuple[Sample, ...]], str] = {}
        self._errors: dict[str, ApiError] = {}  # by their words
        # Only the last few pods are kept, as a webhook can make each very large.
        self._pod, self._answer = lru_cache(_PODS_KEPT)(self._build), lru_cache(2 * _PODS_KEPT)(self._send)

    def run(
        self, is_engaged: IsEngaged | None = None, batches: Iterable[Batch] | None = None, *, parents: bool = False
    ) -> Sweep:
        """With `parents`, it also sends the parent of each field that the webhook writes, without that field."""
        valid = self.valid(self._sender.fields.batches if batches is None else batches)
        admitted = self.admitted(valid.kept)
        engaged = self._engaged(admitted.kept, is_engaged)
        results = self._results(engaged)
        if parents:
            partial_pods = self.admitted(self.valid(self._parents(engaged.kept, results)).kept)
            results += [result for batch in partial_pods.kept if (result := self.result(batch))]
            for reason, groups in partial_pods.removed.items():
                admitted.removed[reason] += groups
        fates = {
            reason: Trial[Any]("", self._fate(reason, groups), reason, error=self._errors[reason])
            for reason, groups in admitted.removed.items()
        }
        return Sweep(results, valid, admitted.removed, fates, engaged.removed[_LEFT_ALONE])

    def valid(self, candidates: Iterable[Batch]) -> Bisected:
        """Without what the cluster refuses with no webhook in the path."""
        return drop_rejected(candidates, lambda batch: self._refusal(self._control, batch), ATTEMPTS)

    def admitted(self, valid: Iterable[Batch]) -> Bisected:
        """Without what is refused only on the way through admission."""

        def refusal(batch: Batch) -> str:
            reason = self._refusal(self._admit, batch)
            return reason if reason and not self._refusal(self._control, batch) else ""

        def attempts(batch: Batch) -> int:
            if refusal(batch) and not self._admits_the_base():  # so no field is to blame
                return 0
            return _INVENTED_ATTEMPTS if self._is_refused_for_invented(batch) else ATTEMPTS

        return drop_rejected(valid, refusal, attempts)

    def result(self, batch: Batch) -> AdmissionResult | None:
        """None if the pod or its control was refused."""
        if self._refusal(self._control, batch) or self._refusal(self._admit, batch):
            return None
        control, stored = (self._answer(send, tuple(batch)) for send in (self._control, self._admit))
        return self._sender.result(self._pod(tuple(batch)), control, stored) if control and stored else None

    def _parents(self, kept: list[Batch], results: list[AdmissionResult]) -> Iterator[Batch]:
        """A webhook that finds its field absent may write the whole parent, and a full pod never lacks the field."""
        schema = self._sender.fields.schema
        changes = [change for result in (*filter(None, [self.result([])]), *results) for change in result.changes]
        written = {path for change in changes if change.kind != Kind.REMOVED for path in _fields_in(schema, change)}
        written |= {schema.field_path(pointer.split("/")[1:]) for pointer in self._sender.owns}
        absent: dict[FieldPath, set[str]] = defaultdict(set)
        for path in sorted(written):
            for length in range(2, len(path)):
                absent[path[:length]].add(path[length])
        lacking = [(parent, set(names)) for parent, names in absent.items()]
        lacking += [(parent, {name}) for parent, names in absent.items() if len(names) > 1 for name in sorted(names)]
        for parent, names in lacking[:_MOST_PARENTS]:
            gone = {(*parent, name) for name in names}
            for batch in kept:
                inside = [sample for sample in batch if sample.path[: len(parent)] == parent]
                if samples := [sample for sample in inside if not any(map(sample.sets, gone))]:
                    yield samples
                    break

    def _fate(self, reason: str, groups: list[Batch]) -> Fate:
        """A pod may come before its claim or class, so to deny it for one is no policy unless the user says so."""
        error, denies = self._errors[reason], self._sender.denies
        if (fate := fate_of(error, denies)) not in (Fate.DENIED, Fate.UNEXPLAINED):
            return fate
        names_storage = any(_NAMES_STORAGE.intersection(sample.path) for group in groups for sample in group)
        if (names_storage and not is_declared(error, denies)) or any(map(self._is_refused_for_invented, groups)):
            return Fate.REFUSED
        return fate

    def _engaged(self, admitted: list[Batch], is_engaged: IsEngaged | None) -> Bisected:
        def left_alone(batch: Batch) -> str:
            result = is_engaged and self.result(batch)
            return _LEFT_ALONE if is_engaged and result and not is_engaged(result) else ""

        return drop_rejected(admitted, left_alone, ATTEMPTS // 4)

    def _admits_the_base(self) -> bool:
        """Asked anew each time, as a webhook may have broken since."""
        return self._send(self._admit, ()) is not None

    def _is_refused_for_invented(self, batch: Batch) -> bool:
        """No policy names an invented field. But one may name the object that carries it, such as a `hostPath`."""
        is_refused = batch[0].is_invented and self._refusal(self._admit, batch)
        return bool(is_refused and not self._refusal(self._admit_without_invented, batch))

    def _admit_without_invented(self, pod: Json) -> Json:
        return self._admit(without_invented(pod))

    def _results(self, engaged: Bisected) -> list[AdmissionResult]:
        return [result for batch in engaged.kept + engaged.removed[_LEFT_ALONE] if (result := self.result(batch))]

    def _refusal(self, send: Send, batch: Batch) -> str:
        if (key := (send, tuple(batch))) not in self._refusals:
            self._answer(*key)
        return self._refusals[key]

    def _send(self, send: Send, batch: tuple[Sample, ...]) -> Json | None:
        self._refusals[send, batch] = ""
        try:
            return send(self._pod(batch))
        except ApiError as error:
            if not is_about_the_pod(error):
                raise
            self._refusals[send, batch] = reason = str(error) or f"HTTP {error.status}"
            self._errors[reason] = error.with_traceback(None)  # whose frames would keep the pod
            return None

    def _build(self, batch: tuple[Sample, ...]) -> Json:
        return self._finish(build_pod(self._sender.fields.schema, batch, self._base))


def default_at(sender: Sender, pod: Json, location: Location) -> Any:
    """What the pod gets there when it says nothing; None if it gets nothing, or must say something."""
    without = copy.deepcopy(pod)
    if not isinstance(parent := value_at(without, location[:-1]), dict):
        return None
    parent.pop(location[-1], None)
    return value_at(_control(sender, without), location)


def with_other_values(sender: Sender, base: Json) -> list[Batch]:
    """The sender's samples, and another valid value for each enumeration whose sample is its default."""
    schema, samples = sender.fields.schema, [sample for batch in sender.fields.batches for sample in batch]
    fields, others, chosen = dict(schema.walk()), [], {}
    for sample in samples:
        field, value = fields[sample.path], sample.settings[sample.path]
        if field.shape != "one" or len(field.choices) < 2:
            continue
        alternatives = [
            replace(sample, settings=sample.settings | {sample.path: c}) for c in field.choices if c != value
        ]
        key = fields[sample.path[:-1]].type, sample.path[-1]  # a default belongs to the type, wherever it is used
        if key not in chosen:
            pod, *pods = (build_pod(schema, [one], base) for one in (sample, *alternatives))
            is_default = any(default_at(sender, pod, c.place.location) == value for c in diff_pods(pod, pods[0])[:1])
            chosen[key] = next((n for n, other in enumerate(pods) if is_default and _control(sender, other)), None)
        if (number := chosen[key]) is not None:
            others.append(alternatives[number])
    return list(batches(samples + others))


def value_at(value: Any, location: Location) -> Any:
    try:
        for step in location:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _control(sender: Sender, pod: Json) -> Json | None:
    try:
        return sender.control(pod)
    except ApiError as error:
        if not is_about_the_pod(error):
            raise
        return None


def _fields_in(schema: PodSchema, change: Change) -> Iterator[FieldPath]:
    """Those that a change writes. A new object stands for each of its fields, and a new item for its list."""
    location = change.place.location
    is_item = change.place.entry_depth == len(location)
    for steps, _ in leaves(None if is_item else change.after):
        yield schema.field_path((*location, *steps))
