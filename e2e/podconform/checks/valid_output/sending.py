"""How the group's pods are sent: as variants of the triggers, into a namespace that may have a policy."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from podconform import (
    Admission,
    AdmissionResult,
    ApiError,
    Fate,
    Findings,
    Json,
    Timeout,
    Trials,
    Unsupported,
    conclude,
    dig,
    eventually,
    expect,
    name_of,
    precondition,
)
from podconform.checks.valid_output.values import (
    LONGEST_LABEL,
    LONGEST_SUBDOMAIN,
    STYLES,
    Restyler,
    dns_name,
    has_free_string,
)
from podconform.checks.valid_output.variants import (
    BOUNDARIES,
    EVERY_KIND_OF_CONTAINER,
    FULLER,
    Variants,
    vary,
    with_names,
    without_settings,
)
from podconform.checks.valid_output.wholeness import loose_ends, shortfall
from podconform.common.text import abridged, reasons_under
from podconform.engine.senders import Sender
from podconform.engine.sweep import FieldSweep
from podconform.engine.trial import Trial, trial
from podconform.pods.changes import Change
from podconform.pods.generation.bisection import Batch
from podconform.pods.generation.pods import batches, build_pod
from podconform.pods.starting import fatal_changes

Sent = Trials[AdmissionResult]


class Variations:
    """Sends variants of the pods that trigger the webhook. Fails unless it changes each trigger itself."""

    def __init__(self, admission: Admission, findings: Findings) -> None:
        self.admission, self.webhook, self._findings = admission, admission.webhook, findings
        self.bases = admission.triggered()
        self._gaps: dict[str, str] = {}

    def send(self, variants: Variants) -> Sent:
        """Where a trigger's own settings make a variant invalid, it is sent again without them."""
        cases = [(f"a pod {words}", base.sent, variant) for base in self.bases for words, variant in variants.items()]
        trials = self.admission.trial((name, vary(base, variant)) for name, base, variant in cases)
        again = [
            (sent, (name, vary(bare, variant)))
            for sent, (name, base, variant) in zip(trials, cases, strict=False)
            if sent.fate == Fate.LEFT_OUT and (bare := without_settings(base)) != base
        ]
        if again:
            for sent, _ in again:
                trials.remove(sent)
            trials += self.admission.trial(case for _, case in again)
        return trials

    def send_derived(self, derive: Callable[[Json, list[Change]], Mapping[str, Json]]) -> Sent:
        """Sends what `derive` makes of each trigger and its changes, and of the same with more containers."""
        fuller = self.send({FULLER: EVERY_KIND_OF_CONTAINER})
        pods: dict[tuple[str, str], Json] = {}
        # Of two pods for one trigger and one change, the smaller is sent.
        for result in (*(result for _, result in fuller.admitted), *self.bases):
            pods |= {(words, name_of(result.sent)): pod for words, pod in derive(result.sent, result.changes).items()}
        trials = self.admission.trial((f"a pod {words}", pod) for (words, _), pod in pods.items())
        trials += [each for each in fuller if each.fate == Fate.UNANSWERED]
        return trials

    def send_beside(self, origin: AdmissionResult, pods: Variants) -> Sent:
        """Sends whole pods, and remembers what each lacks of what `origin` got. `warn_of_gaps` tells."""
        trials = self.admission.trial((f"a pod {words}", pod) for words, pod in pods.items())
        self.note_loose_ends(trials)
        for name, result in trials.admitted:
            self.note_gaps(name, shortfall(origin, result))
        return trials

    def note_loose_ends(self, trials: Sent) -> None:
        """Only those that no trigger has, as `additions-are-whole` tells of these."""
        known = [flaw for base in self.bases for flaw in loose_ends(base.control, base.stored)]
        for name, result in trials.admitted:
            self.note_gaps(name, (flaw for flaw in loose_ends(result.control, result.stored) if flaw not in known))

    def note_gaps(self, pod: str, gaps: Iterable[str]) -> None:
        """Each is told once, with the first pod that has it."""
        for gap in gaps:
            self._gaps.setdefault(gap, pod)

    def warn_of_gaps(self) -> None:
        gaps = {pod: [gap for gap in self._gaps if self._gaps[gap] == pod] for pod in self._gaps.values()}
        self.warn(f"{self.webhook} leaves its work half done:", {pod: abridged(found) for pod, found in gaps.items()})

    def expect_admitted(self, trials: Sent) -> None:
        self._conclude(trials, None)

    def warn_unless_admitted(self, trials: Sent, where: str = "") -> None:
        self._conclude(trials, where)

    def warn(self, heading: str, reasons: Mapping[str, str]) -> None:
        if reasons:
            self._findings.warn(reasons_under(heading, reasons))

    def _conclude(self, trials: Sent, advice: str | None) -> None:
        if admitted := trials.admitted:
            changed = sum(bool(result.changes) for _, result in admitted)
            self._findings.note(f"Pods admitted: {len(admitted)}, of which {self.webhook} changed {changed}.")
        elif not trials:
            self._findings.note(f"No pod was sent, as {self.webhook} adds no such thing to the target's triggers.")
        triggers = Trials(Trial("the target's own pod", Fate.ADMITTED, result=base) for base in self.bases)
        fatal = found_in(triggers, fatal_changes) or found_in(trials, fatal_changes)
        heading = f"With {self.webhook}, a container never starts, or runs another image:"
        failures = [reasons_under(heading, fatal)] if fatal else []
        try:
            conclude(trials, self._findings, self.webhook, advice=advice)
        except AssertionError as refusal:
            failures.append(str(refusal))
        except Unsupported:
            if not failures:
                raise
        expect(not failures, "\n".join(failures))


def found_in(trials: Sent, rule: Callable[[Json, Json], Iterable[object]]) -> dict[str, str]:
    """What a rule finds between each control and its admitted pod."""
    found = ((name, ", ".join(map(str, rule(result.control, result.stored)))) for name, result in trials.admitted)
    return {name: text for name, text in found if text}


def enforce_restricted(admission: Admission) -> None:
    api = admission.environment.api
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch(api.get("Namespace", admission.sandbox.namespace), {"metadata": {"labels": labels}})
    _await_refusal(admission, 'PodSecurity "restricted')


def enforce_quota(admission: Admission, on: str) -> None:
    """`on` is `requests` or `limits`. The quota is so roomy that it only makes every container state them."""
    hard = {f"{on}.cpu": "1M", f"{on}.memory": "1Ei"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": on}, "spec": {"hard": hard}}
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}  # admission reads only the status
    admission.environment.api.patch(admission.sandbox.create(quota), {"status": status}, subresource="status")
    _await_refusal(admission, "must specify")


def longest_account(admission: Admission) -> str:
    """A copy of the first trigger's ServiceAccount, whose annotations may be what the webhook goes by."""
    original = dig(admission.environment.target.trigger, "spec", "serviceAccountName", default="default")
    found = admission.environment.api.find("ServiceAccount", original, admission.sandbox.namespace)
    metadata = {key: dig(found, "metadata", key) for key in ("labels", "annotations")}
    metadata["name"] = dns_name("account", LONGEST_SUBDOMAIN)
    return name_of(admission.sandbox.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))


@precondition()
def _await_refusal(admission: Admission, words: str) -> None:
    """A policy takes a moment to reach admission, and until then every pod would pass."""
    pod = admission.environment.examples.pod("plain")

    def refused() -> None:
        try:
            admission.sender.control(pod | {"metadata": {"name": "marker", "namespace": admission.sandbox.namespace}})
        except ApiError as error:
            expect(words in str(error), str(error))
        else:
            raise AssertionError("a pod that breaks it is admitted")

    eventually("the namespace's policy to take effect", refused, timeout=Timeout.ADMISSION)


def send_boundary_values(pods: Variations) -> Sent:
    """Stops after the first refusals, as one bad container name would be blamed on every field of a container."""
    namespace = pods.admission.environment.new_sandbox(name_length=LONGEST_LABEL).namespace
    trials = pods.send(BOUNDARIES | with_names(namespace, longest_account(pods.admission)))
    sender = pods.admission.sender
    bases = [base.sent for base in pods.bases]
    packed: list[Batch] = list(batches(s for batch in sender.fields.batches for s in batch if has_free_string(s)))
    for style, forms in STYLES.items():
        restyler = Restyler(forms, bases)
        for batch in packed:
            if trials.reasons(Fate.REFUSED, Fate.UNANSWERED):
                return trials
            _soften_until_valid(sender, restyler, build_pod(sender.fields.schema, batch, bases[0]))
            for base in bases:
                trials += _sweep(sender, base, batch, restyler, style)
    return trials


def _soften_until_valid(sender: Sender, restyler: Restyler, pod: Json) -> None:
    """What is still invalid after this, the sweep leaves out."""
    while True:
        try:
            sender.control(restyler.apply(pod))
        except ApiError as error:
            if restyler.soften(pod, str(error)):
                continue
        return


def _sweep(
    sender: Sender, base: Json, batch: Batch, restyler: Restyler, style: str
) -> Iterator[Trial[AdmissionResult]]:
    def name(groups: list[Batch]) -> str:
        return f"a pod with {style} values in {abridged(sender.fields.paths_of(groups))}"

    sweep = FieldSweep(sender, base, restyler.apply)
    swept = sweep.run(lambda result: bool(result.changes), [batch])
    yield from (Trial(f"a pod with {style} values", Fate.ADMITTED, result=r) for r in swept.results if r.changes)
    yield from (Trial(name(groups), Fate.LEFT_OUT, reason) for reason, groups in swept.valid.removed.items())
    yield from swept.trials(name)
    # A pod that crashes the webhook looks like one that it chose to leave. Only a trial tells them apart.
    left_alone = {name([group]): result for group in swept.suppresses_mutation if (result := sweep.result(group))}
    if left_alone:
        yield from trial(sender, [(words, sender.case(result.sent)) for words, result in left_alone.items()])
