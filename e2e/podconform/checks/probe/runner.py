"""Runs a probe: which pods go to the webhook, and what follows from each answer."""

from collections.abc import Callable, Mapping, Sequence

from podconform.checks.probe.findings import ProbeCheck, ProbeFindings
from podconform.checks.probe.registration import EVERY_POD, Registration
from podconform.checks.probe.variants import ORDINARY_POD, placed, variants_of, without_namespace
from podconform.checks.probe.webhook import Base, ProbedWebhook, Result
from podconform.common.errors import CannotTell
from podconform.common.objects import Json
from podconform.common.text import one_line
from podconform.engine.fields import Coverage
from podconform.engine.repetition import Repetition
from podconform.engine.senders import admitted_pod
from podconform.engine.sweep import FieldSweep
from podconform.pods.changes import Change, describe
from podconform.pods.defaults import with_defaults
from podconform.pods.generation.bisection import Batch
from podconform.pods.merge import merge_pods
from podconform.pods.schema import builtin_schema
from podconform.review.protocol import Admitted, Denied, Unanswered

_MOST_PODS = 3
_ELSEWHERE = "podconform-elsewhere"

_AGAIN = 16
_ONLY_BEFORE_1_24 = "Read request.namespace: only from Kubernetes 1.24 on does the API server copy it into the pod."


class ProbeSweep:
    def __init__(self, webhook: ProbedWebhook, base: Base, findings: ProbeFindings) -> None:
        self.name = f"{base.name} with generated fields"
        self._webhook, self._base, self._findings = webhook, base, findings
        sender, self._fields = webhook.sender, webhook.sender.fields
        self._sweep = FieldSweep(self._fields, base.pod, sender.control, self._admit, result=sender.result)

    def run(self, *, mutates: bool) -> Result:
        """`mutates` says that the webhook mutates the base pod. Returns the result for the fullest pod."""
        sweep, findings = self._sweep.run((lambda result: bool(result.changes)) if mutates else None), self._findings
        left_out = {s for groups in (sweep.refused | sweep.denied).values() for group in groups for s in group}
        findings.invented |= {
            s.path for batch in sweep.valid.kept for s in batch if s.is_invented and s not in left_out
        }
        # With no API server to say that these pods are valid, a refusal cannot be a failure.
        findings.refusals += [
            (self._with(groups), reason.removeprefix("it denied the request: "))
            for reason, groups in sweep.refused.items()
        ]
        findings.warnings[ProbeCheck.FIELDS] += self._fields.describe_denials(sweep.denied)
        if sweep.suppresses_mutation:
            findings.notes.append(f"It did not mutate {self._with(sweep.suppresses_mutation, 'any of ')}.")
        if not sweep.results:
            return Result(Admitted(self._base.pod), [])
        return Result(Admitted(sweep.results[0].stored), sweep.results[0].changes)

    def find_trigger(self) -> list[Base]:
        """The base pod with the fewest generated fields that make the webhook mutate it, if any do."""
        samples, candidates = None, self._fields.batches
        while smaller := next((batch for batch in candidates if self._mutated(batch)), None):
            samples, half = smaller, len(smaller) // 2
            candidates = [smaller[:half], smaller[half:]] if half else []
        return [Base(self._with([samples]), self._mutated(samples))] if samples else []

    def _mutated(self, batch: Batch) -> Json:
        """The pod with these samples, or nothing unless the webhook mutates it."""
        result = self._sweep.result(batch)
        return result.sent if result and result.changes else {}

    def _admit(self, pod: Json) -> Json:
        return admitted_pod(self._webhook.submit(pod, self._base.namespace, self.name, generated=True).answer)

    def _with(self, groups: list[Batch], prefix: str = "") -> str:
        paths = self._fields.paths_of(groups)
        return f"{self._base.name} with {prefix if len(paths) > 1 else ''}{', '.join(paths)}"


class ProbeRepetition:
    def __init__(self, webhook: ProbedWebhook, findings: ProbeFindings, bases: Sequence[Base]) -> None:
        """Make it before any other pod is sent."""
        self._webhook, self._findings = webhook, findings
        self._repetition = Repetition(webhook.sender.control, self._admit)
        self._repetition.begin([base.pod for base in bases[:_MOST_PODS]])

    def run(self, mutated: Sequence[Base]) -> None:
        repetition = self._repetition
        for base in mutated[:_MOST_PODS]:
            repetition.again([base.pod])
            repetition.after_others([base.pod], [], _ELSEWHERE)
            if repetition.failure:
                first, *rest = repetition.failure.split("\n")
                self._findings.fail(ProbeCheck.REPEATABILITY, base.name, first[0].lower() + first[1:], *rest)
                break
        self._findings.warnings[ProbeCheck.REPEATABILITY] += repetition.warnings.values()

    def _admit(self, pod: Json) -> Json:
        """A breach of the protocol counts as a refusal here; the other checks report it."""
        pod = self._webhook.sender.control(pod)
        return admitted_pod(self._webhook.ask(pod, pod["metadata"]["namespace"], "", judged=False).answer)


class Probe:
    def __init__(
        self, url: str, post: Callable[[bytes], bytes], owns: Sequence[str], registration: Registration = EVERY_POD
    ) -> None:
        self._url, self._registration = url, registration
        self.findings = ProbeFindings(Coverage(builtin_schema()), Coverage(builtin_schema()))
        self._webhook = ProbedWebhook(post, owns, self.findings, registration)
        self._triggers: list[Base] = []  # pods of our own that it mutates, sought when it mutates none of the user's

    def run(self, pods: Mapping[str, Json]) -> ProbeFindings:
        """`pods` are the user's, by the words that name them. Raises CannotTell unless something already failed."""
        try:
            self._try_all(pods)
        except CannotTell as error:
            if self.findings.exit_code != 1:
                raise
            self.findings.doubts.append(f"Stopped early: {error}")
        return self.findings

    @property
    def found_trigger(self) -> Json | None:
        """A pod of the probe's own that it mutates. One is sought only if it mutates none of the user's."""
        return self._triggers[0].pod if self._triggers else None

    def _try_all(self, pods: Mapping[str, Json]) -> None:
        namespace = self._registration.namespace
        ordinary = Base("an ordinary pod", self._registration.selected(placed(ORDINARY_POD, namespace)))
        bases = [*(Base(name, placed(pod, namespace)) for name, pod in pods.items()), ordinary]
        repetition = ProbeRepetition(self._webhook, self.findings, bases[:-1])
        results = [self._webhook.submit(base.pod, base.namespace, base.name) for base in bases]
        if not (sent := [result for result in results if result.sent]):
            raise CannotTell("--configuration selects none of the pods; give one that it selects with --pod")
        if all(isinstance(result.answer, Unanswered) for result in sent):
            raise CannotTell(f"{self._url} gave no AdmissionReview: {one_line(sent[0].refusal)}")
        triggered = any(result.changes for result in results)
        for base, result in zip(bases, results, strict=True):
            if not result.sent:
                self.findings.notes.append(f"Its configuration keeps {base.name} from it.")
                continue
            if result.left_alone and base is not ordinary:
                self.findings.notes.append(f"It did not mutate {base.name}.")
            self._try(base, result, seek_trigger=not triggered)
        if self._triggers:
            found = self._triggers[0]
            self.findings.notes.append(f"It mutates {found.name}, so that served as the trigger; --pod gives others.")
            self._try(found, self._webhook.submit(found.pod, found.namespace, found.name), seek_trigger=False)
        mutated = [base for base, result in zip(bases, results, strict=True) if result.changes]
        repetition.run([base for base in mutated if base is not ordinary] or mutated or self._triggers[:1])

    def _try(self, base: Base, result: Result, *, seek_trigger: bool) -> None:
        self._follow_up(base, result, base.name)
        if not isinstance(result.answer, Admitted):
            return
        # Many webhooks skip kube-system, and many fall back on `default`, which would hide the fault there.
        for namespace in dict.fromkeys((base.namespace, "kube-system")):
            self._check_namespace(base, namespace)
        for words, pod in variants_of(base.pod):
            variant = Base(f"{base.name} {words}", pod)
            answered = self._webhook.submit(pod, base.namespace, variant.name)
            self._follow_up(base, answered, variant.name)
            if seek_trigger and answered.changes:
                self._triggers.append(variant)
        sweep = ProbeSweep(self._webhook, base, self.findings)
        self._check_idempotence(base, sweep.run(mutates=bool(result.changes)), sweep.name)
        if seek_trigger:
            self._triggers += sweep.find_trigger()

    def _follow_up(self, base: Base, result: Result, name: str) -> None:
        """For a pod that any cluster would take: a webhook may deny it, but must answer."""
        if isinstance(result.answer, Unanswered):
            self.findings.fail(ProbeCheck.PROTOCOL, name, f"the call failed: {result.refusal}")
        elif result.refusal:
            self.findings.refusals.append((name, result.refusal))
        self._check_idempotence(base, result, name)

    def _check_idempotence(self, base: Base, result: Result, name: str) -> None:
        if not (isinstance(result.answer, Admitted) and result.changes):
            return
        again = self._webhook.ask(result.answer.pod, base.namespace, f"its output for {name}")
        if again.refusal:
            self.findings.fail(ProbeCheck.IDEMPOTENCE, name, f"it refused its own output: {again.refusal}")
        elif again.changes:
            self.findings.fail(ProbeCheck.IDEMPOTENCE, name, "it changed its own output:", *describe(again.changes))

    def _check_namespace(self, base: Base, namespace: str) -> None:
        """Before Kubernetes 1.24 an object need not state its namespace, so leaving it out should change nothing."""
        name = f"{base.name} in {namespace}, when only the request says so"
        stating = with_defaults(merge_pods(base.pod, {"metadata": {"namespace": namespace}}))
        stated = self._webhook.submit(stating, namespace, f"{base.name} in {namespace}")
        if isinstance(stated.answer, Unanswered):
            self.findings.fail(ProbeCheck.PROTOCOL, f"{base.name} in {namespace}", f"the call failed: {stated.refusal}")
        if not isinstance(stated.answer, Admitted):
            if isinstance(stated.answer, Denied):
                denial = f"Not tested in {namespace}, where it denies the pod: {one_line(stated.refusal)}"
                self.findings.warnings[ProbeCheck.NAMESPACE].append(denial)
            return
        unstated = self._webhook.ask(without_namespace(stating), namespace, name, judged=False)
        if not isinstance(unstated.answer, Admitted):
            self._warn_of_namespace(name, f"it refused the pod: {one_line(unstated.answer.reason)}")
            return
        changes = [c for c in unstated.changes if (c.pointer, c.after) != ("/metadata/namespace", namespace)]
        if changes == stated.changes:
            return
        # Asking again shows what varies by itself, such as a time stamp, a random name or one choice of a few.
        again = [self._webhook.ask(stating, namespace, f"{base.name} in {namespace}").changes for _ in range(_AGAIN)]
        steady = [change for change in stated.changes if all(change in other for other in again)]
        is_steady = all(other == stated.changes for other in again)
        missing = [change for change in steady if change not in changes]
        extra = [change for change in changes if change not in stated.changes and is_steady]
        if missing or extra or not changes:
            lines = _labelled("with metadata.namespace", missing) + _labelled("without it", extra)
            self._warn_of_namespace(name, "it acted differently:", *lines)

    def _warn_of_namespace(self, pod: str, first: str, *rest: str) -> None:
        warnings = self.findings.warnings[ProbeCheck.NAMESPACE]
        if not any(warning.endswith(_ONLY_BEFORE_1_24) for warning in warnings):  # one example is enough
            warnings.append("\n".join([f"For {one_line(pod)}, {first}", *rest, _ONLY_BEFORE_1_24]))


def _labelled(label: str, changes: list[Change]) -> list[str]:
    return [f"  only {label}:", *(f"  {line}" for line in describe(changes))] if changes else []
