"""Runs a probe: which pods go to the webhook, and what follows from each answer."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from podconform.checks.probe.findings import ProbeCheck, ProbeFindings, ProbeSender
from podconform.checks.probe.registration import EVERY_POD, Registration
from podconform.checks.probe.validator import Validator
from podconform.checks.probe.variants import NAMELESS, ORDINARY_POD, placed, variants_of, without_namespace
from podconform.common.errors import CannotTell
from podconform.common.mutations import Mutations
from podconform.common.objects import Json, merge_values
from podconform.common.text import abridged, one_line, reasons_under
from podconform.engine.fields import Coverage
from podconform.engine.recording import Recording
from podconform.engine.repetition import Repetition
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import Detour
from podconform.engine.sweep import FieldSweep
from podconform.engine.trial import Fate, Trial, Trials, judge, trial
from podconform.kube.api import ApiError, Denial, FailedCall
from podconform.pods.changes import Change, describe
from podconform.pods.choice import FEW, Choice
from podconform.pods.generation.bisection import Batch
from podconform.pods.given import GivenPods
from podconform.pods.schema import builtin_schema
from podconform.pods.starting import fatal_changes
from podconform.pods.variation import Variation
from podconform.review.client import Post

_MOST_REPEATED = 3  # pods
_MOST_VALIDATED = 200  # answers that are kept until the API server is up
_FOR_REAL = ", when it is no dry run,"
_ORDINARY = "an ordinary pod"
_ELSEWHERE = "podconform-elsewhere"
_ONLY_BEFORE_1_24 = "Read request.namespace: only from Kubernetes 1.24 on does the API server copy it into the pod."


class Probe:
    """Pods go by the words that name them."""

    def __init__(
        self,
        url: str,
        post: Post,
        owns: Sequence[str],
        registration: Registration = EVERY_POD,
        denies: Sequence[str] = (),
    ) -> None:
        self._url, self._registration = url, registration
        self.findings = ProbeFindings(Coverage(builtin_schema()), Coverage(builtin_schema()))
        self._sender = ProbeSender(post, owns, denies, registration, self.findings)
        self._variation = Variation()
        self._mutated: dict[str, AdmissionResult] = {}  # the starting pods and their variants
        self._validated = Trials[Json]()  # of the pods that were sent as they are, with no results
        self._bases: dict[str, Json] = {}  # the starting pods that it mutates
        self.triggers: dict[str, Json] = {}  # pods of our own that it mutates, sought if it mutates none of the user's

    def run(self, pods: Mapping[str, Json], validator: Validator | None = None) -> ProbeFindings:
        """Raises CannotTell unless something already failed."""
        try:
            self._try_all(pods if isinstance(pods, GivenPods) else GivenPods(pods), validator)
            if validator:
                self._check_validity(validator)
        except CannotTell as error:
            if self.findings.exit_code != 1 or not self._sender.has_answered:
                raise
            self.findings.doubts.append(f"Stopped early: {error}")
        return self.findings

    def record(self, pods: Mapping[str, Json]) -> Mutations:
        """After `run`, so that these calls change nothing that it finds in a webhook with a memory."""
        recording = Recording(direct=True)
        self._sender.dry_run = not self._bases or not all(_FOR_REAL in name for name in self._bases)
        asking = Detour(self._sender, self._sender.control, lambda pod: self._sender.ask(self._sender.control(pod)))
        recording.add(pods or self._bases, asking, lambda pod: placed(pod, self._registration.namespace))
        return recording.mutations

    def _try_all(self, given: GivenPods, validator: Validator | None) -> None:
        sender, notes, namespace = self._sender, self.findings.notes, self._registration.namespace
        repetition = Repetition(Detour(sender, sender.control, lambda pod: sender.ask(sender.control(pod))))
        written = (placed(given[name], namespace) for name in given if name not in given.admitted)
        repetition.begin(list(islice(written, _MOST_REPEATED)))
        swept = list(given) if len(given) <= FEW else self._send_as_they_are(given, validator)
        pods = {name: placed(given[name], namespace) for name in swept}
        pods[_ORDINARY] = self._registration.selected(placed(ORDINARY_POD, namespace))
        if not (selected := self._selected(pods)):
            raise CannotTell("--configuration selects none of the pods; give one that it selects with --pod")
        notes += [f"Its configuration keeps {name} from it." for name in pods if name not in selected]
        changed = self._try_each(selected, "", given.admitted)
        if not sender.has_answered:
            reason = self.findings.rejected[0].reason.removeprefix("the call failed: ")
            raise CannotTell(f"{self._url} gave no AdmissionReview: {one_line(reason)}")
        self._repeat(repetition, {name: pod for name, pod in self._bases.items() if name != _ORDINARY} or self._bases)
        sender.dry_run = False
        changed |= (for_real := self._try_each(self._selected(pods), _FOR_REAL, given.admitted))
        for name, again in self._send({name + _FOR_REAL: pods[name] for name in for_real}).items():
            if not again.changes:
                self.findings.fail(ProbeCheck.REPEATABILITY, name, "it skips a pod that is made again under its name")
        sender.dry_run = True
        notes += [f"It did not mutate {name}." for name in swept if name not in changed]
        for words, names in given.groups.items():
            if changed.isdisjoint(names):
                doubt = f"It changed no pod of {words}, so nothing shows what it does to such a pod."
                self.findings.doubts.append(doubt)

    def _send_as_they_are(self, given: GivenPods, validator: Validator | None) -> list[str]:
        """Judges the answer for each of many pods, and keeps none. Returns the names of those to sweep."""
        choice, findings, invalid = Choice(given.groups), self.findings, dict[str, str]()
        listed: dict[str, list[str]] = defaultdict(list)  # names, by what happened to them
        for name, written in given.items():
            pod, results = placed(written, self._registration.namespace), dict[str, AdmissionResult]()
            if not self._selected({name: pod}):
                listed["Its configuration keeps these from it"].append(name)
                continue
            for how in _FOR_REAL, "":
                self._sender.dry_run = not how
                results |= self._send(self._selected({name + how: pod}))
            changes = [change for result in results.values() for change in result.changes]
            if validator and self._mutated:
                trials = self._validate_answers(validator)
                self._validated += [replace(each, result=None) for each in trials if each.fate != Fate.LEFT_OUT]
                for reason in trials.reasons(Fate.LEFT_OUT).values():
                    invalid[name] = reason
            self._mutated.clear()
            if any(result.damage for result in results.values()):
                listed["It damaged these"].append(name)
            if results and not changes:
                listed["It left these alone"].append(name)
            if results and name not in invalid and (changes or name not in given.admitted):
                choice.add(name, pod, changes)
            else:
                choice.pass_over(name)
        chosen = choice.chosen()
        findings.notes += choice.notes(chosen)
        findings.notes += [f"{what} ({len(names)}): {abridged(names)}." for what, names in listed.items()]
        if invalid:
            heading = "Not validated, as the API server refuses these even with no webhook:"
            findings.remarks[ProbeCheck.VALIDITY].warn(reasons_under(heading, invalid))
        return chosen

    def _selected(self, pods: Mapping[str, Json]) -> dict[str, Json]:
        return {name: pod for name, pod in pods.items() if self._sender.selects(self._sender.control(pod))}

    def _try_each(self, pods: Mapping[str, Json], how: str, admitted: set[str]) -> set[str]:
        """Returns the names of those that it mutates. `how` follows each name in a message."""
        results = self._send({name + how: pod for name, pod in pods.items()})
        self._bases |= {name: result.sent for name, result in results.items() if result.changes}
        for name, result in results.items():
            # It may be mutated already. A variant that loses the mark of that would rightly get a second sidecar.
            if not result.changes and name.removesuffix(how) in admitted:
                self.findings.notes.append(f"Only sent as it is: {name.removesuffix(how)}.")
            else:
                self._try(name, result, seek_trigger=not self._bases)
        if self.triggers and not self._bases:
            name, pod = next(iter(self.triggers.items()))
            self.findings.notes.append(f"It mutates {name}, so that served as the trigger; --pod gives others.")
            self._bases[name] = pod
            for result in self._send({name: pod}).values():
                self._try(name, result, seek_trigger=False)
        return {name for name in pods if name + how in self._bases}

    def _send(self, pods: Mapping[str, Json]) -> dict[str, AdmissionResult]:
        """Returns those that are admitted. Each that is mutated is sent again as its own output."""
        trials = trial(self._sender, [(name, self._sender.case(pod)) for name, pod in pods.items()])
        self.findings.rejected += [each for each in trials if each.fate != Fate.ADMITTED]
        for name, result in trials.admitted:
            self._check_idempotence(name, result)
            for harm in fatal_changes(result.control, result.stored):
                self.findings.fail(ProbeCheck.VALIDITY, name, f"a container cannot start as it should: {harm}")
            if result.changes and len(self._mutated) < _MOST_VALIDATED:
                self._mutated[name] = result
        return dict(trials.admitted)

    def _try(self, name: str, base: AdmissionResult, *, seek_trigger: bool) -> None:
        # Many webhooks skip kube-system, and many fall back on `default`, which would hide the fault there.
        for namespace in dict.fromkeys((base.sent["metadata"]["namespace"], "kube-system")):
            self._check_namespace(f"{name} in {namespace}", base.sent, namespace)
        variants = self._send({f"{name} {words}": pod for words, pod in variants_of(base.sent)})
        if base.changes and (nameless := variants.get(f"{name} {NAMELESS}")) and not nameless.changes:
            self._check_name(name, base.sent)
        sender = self._sender
        sweep = FieldSweep(Detour(sender, sender.control, partial(sender.admit, generated=True)), base.sent)
        self._check_fields(name, sweep, mutates=bool(base.changes))
        if seek_trigger:
            self.triggers |= {words: result.sent for words, result in variants.items() if result.changes}
            self._seek_trigger(name, sweep)

    def _check_name(self, name: str, pod: Json) -> None:
        """For a pod that is left alone once it has no name. Its name may also be what triggers the webhook."""
        renamed = merge_values(pod, {"metadata": {"name": "podconform-other"}})
        if any(result.changes for result in self._send({f"{name} with another name": renamed}).values()):
            skipped = "it skips the same pod with only a generateName, as every pod of a Deployment or Job is"
            self.findings.fail(ProbeCheck.REPEATABILITY, name, skipped)

    def _check_fields(self, name: str, sweep: FieldSweep, *, mutates: bool) -> None:
        swept = sweep.run((lambda result: bool(result.changes)) if mutates else None, parents=mutates)
        left_out = {sample for groups in swept.rejected.values() for group in groups for sample in group}
        sent = {sample for batch in swept.valid.kept for sample in batch} - left_out
        self.findings.invented |= {sample.path for sample in sent if sample.is_invented}
        self.findings.rejected += swept.trials(partial(self._with, name))
        if swept.suppresses_mutation:
            self.findings.notes.append(f"It did not mutate {self._with(name, swept.suppresses_mutation, 'any of ')}.")
        for fullest in swept.results[:1]:
            self._check_idempotence(f"{name} with generated fields", fullest)

    def _seek_trigger(self, name: str, sweep: FieldSweep) -> None:
        """The pod with the fewest generated fields that make the webhook mutate it, if any do."""

        def mutated(batch: Batch) -> Json:
            result = sweep.result(batch)
            return result.sent if result and result.changes else {}

        samples, candidates = None, self._sender.fields.batches
        while smaller := next(filter(mutated, candidates), None):
            samples, half = smaller, len(smaller) // 2
            candidates = [smaller[:half], smaller[half:]] if half else []
        if samples:
            self.triggers[self._with(name, [samples])] = mutated(samples)

    def _check_idempotence(self, name: str, result: AdmissionResult) -> None:
        if not result.changes:
            return
        try:
            again = self._sender.ask(result.stored, result.sent["metadata"]["namespace"])
        except ApiError as error:
            self.findings.fail(ProbeCheck.IDEMPOTENCE, name, f"it refused its own output: {error}")
            return
        if changes := self._beyond_chance(result, again):
            self.findings.fail(ProbeCheck.IDEMPOTENCE, name, "it changed its own output:", *describe(changes))

    def _check_namespace(self, name: str, pod: Json, namespace: str) -> None:
        """Before Kubernetes 1.24 an object need not state its namespace, so leaving it out should change nothing."""
        there = {"metadata": {"namespace": namespace}}
        warnings = self.findings.remarks[ProbeCheck.NAMESPACE].warnings
        if not (stated := self._send({name: merge_values(pod, there)}).get(name)) or warnings:  # one is enough
            return
        try:
            unstated = merge_values(self._sender.ask(without_namespace(stated.control), namespace), there)
        except ApiError as error:
            lines = [f"it refused the pod: {one_line(str(error))}"]
        else:
            changes = self._beyond_chance(stated, unstated)
            heading = "it acted differently (- only with metadata.namespace, + only without it):"
            lines = [heading, *describe(changes)] if changes else []
        if lines:
            warnings.append(
                "\n".join(
                    [f"For {one_line(name)}, when only the request says so, {lines[0]}", *lines[1:], _ONLY_BEFORE_1_24]
                )
            )

    def _beyond_chance(self, first: AdmissionResult, other: Json) -> list[Change]:
        def ask_again() -> Json:
            try:
                return self._sender.ask(first.control)
            except ApiError:  # `repeatability` judges that
                return first.stored

        return self._variation.beyond_chance(first.stored, other, ask_again)

    def _validate_answers(self, validator: Validator) -> Trials[Json]:
        def case(result: AdmissionResult) -> Callable[[], Json]:
            validator.validated(result.control)
            return partial(validator.validated, result.stored)

        return trial(self._sender, [(name, partial(case, result)) for name, result in self._mutated.items()])

    def _check_validity(self, validator: Validator) -> None:
        """The answers so far, and then those for all the fields that this API server takes in a new pod."""
        sender, findings, valid = self._sender, self.findings, validator.validated
        trials = self._validate_answers(validator)
        trials += self._validated
        left_out = trials.reasons(Fate.LEFT_OUT)
        for name, pod in list(self._bases.items())[:_MOST_REPEATED]:
            if name in left_out:
                findings.doubts.append(f"Even with no webhook, the API server refuses {name}: {left_out[name]}")
            elif not trials.reasons(Fate.REFUSED):  # or each field would be blamed for it
                sender.dry_run = _FOR_REAL not in name
                asking = Detour(
                    sender,
                    lambda pod: valid(sender.control(pod)),
                    lambda pod: valid(sender.ask(sender.control(pod))),
                    validator.fields,
                )
                swept = FieldSweep(asking, pod).run(parents=True)
                trials += [Trial(name, Fate.ADMITTED, result=result.stored) for result in swept.results]
                trials += [
                    each
                    for each in swept.trials(partial(self._with, name))
                    if not isinstance(each.error, Denial | FailedCall)
                ]
        findings.validated = sum(each.fate == Fate.ADMITTED for each in trials)
        findings.notes.append(f"An API server found {findings.validated} of its answers valid.")
        if failure := judge(trials, findings.remarks[ProbeCheck.VALIDITY], self._url):
            findings.failures[ProbeCheck.VALIDITY].append(failure)

    def _repeat(self, repetition: Repetition, mutated: Mapping[str, Json]) -> None:
        for pod in list(mutated.values())[:_MOST_REPEATED]:
            repetition.again([pod])
            repetition.after_others([pod], [], _ELSEWHERE)
        if failure := repetition.judge(self.findings.remarks[ProbeCheck.REPEATABILITY]):
            self.findings.failures[ProbeCheck.REPEATABILITY].append(failure)

    def _with(self, name: str, groups: list[Batch], prefix: str = "") -> str:
        paths = self._sender.fields.paths_of(groups)
        return f"{name} with {prefix if len(paths) > 1 else ''}{', '.join(paths)}"
