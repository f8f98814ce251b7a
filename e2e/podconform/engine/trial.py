"""The one loop that sends requests beside their controls, and the one way from their fates to an outcome."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from podconform.common.errors import Unsupported
from podconform.common.text import reasons_under
from podconform.common.waiting import expect
from podconform.engine.result import Findings
from podconform.engine.senders import Case, Sender
from podconform.kube.api import ApiError, Denial, FailedCall
from podconform.kube.calls import Calls

T = TypeVar("T")

HOW_TO_DECLARE = "If that is policy, declare words of its message: `--denies TEXT`, or `denies` in a target file."
_FAILED_OPEN = "the call failed, and only `failurePolicy: Ignore` let it through; under `Fail` the API server says why"
# The API server's own words, which a webhook's error text comes only after.
_TIMED_OUT = re.compile(r'[^"]+"[^"]+": failed to call webhook: (Post "|unexpected error when).*(deadline|[Tt]imeout)')


class Fate(Enum):
    ADMITTED = auto()
    LEFT_OUT = auto()  # its control was refused, so it is not valid even with no webhook
    DENIED = auto()  # by policy: with the code 403, or with a message that the user declared
    UNEXPLAINED = auto()  # denied with a code that says neither policy nor crash
    REFUSED = auto()  # by the API server, for what the webhook made of it
    UNANSWERED = auto()  # the call failed, its patch does not apply, or it crashed and denied with 500 or more


@dataclass(frozen=True)
class Trial(Generic[T]):
    name: str  # for messages, such as "a pod with no labels"
    fate: Fate
    reason: str = ""
    result: T | None = None  # if it was admitted
    error: ApiError | None = None


class Trials(list[Trial[T]]):
    calls = Calls()  # for the requests themselves, by the API server's metrics

    @property
    def admitted(self) -> list[tuple[str, T]]:
        return [(each.name, each.result) for each in self if each.result is not None]

    def reasons(self, *fates: Fate) -> dict[str, str]:
        return {each.name: each.reason for each in self if each.fate in fates}


def trial(sender: Sender, cases: Iterable[tuple[str, Case[T]]]) -> Trials[T]:
    """Sends all controls, then all requests, so that the counts of calls between them prove who was called."""
    named = list(cases)
    trials = _send(sender, named)
    if trials.calls.failed_open:
        admitted = [number for number, each in enumerate(trials) if each.fate == Fate.ADMITTED]
        blamed = list(_failing_open(sender, named, admitted, trials.calls))
        for number in blamed:
            trials[number] = Trial(named[number][0], Fate.UNANSWERED, _FAILED_OPEN)
        if not blamed:
            trials.append(Trial(f"one of the {len(named)} that were sent", Fate.UNANSWERED, _FAILED_OPEN))
    return trials


def fate_of(error: ApiError, denies: Sequence[str] = ()) -> Fate:
    """Of a request whose control was admitted. Raises the error if it is the API server's own trouble."""
    if isinstance(error, Denial):
        if error.status == 403 or is_declared(error, denies):
            return Fate.DENIED
        return Fate.UNANSWERED if error.status >= 500 else Fate.UNEXPLAINED
    if not (isinstance(error, FailedCall) or is_about_the_pod(error)):
        raise error
    return Fate.UNANSWERED if error.status == 500 else Fate.REFUSED


def is_declared(error: ApiError, denies: Sequence[str]) -> bool:
    return isinstance(error, Denial) and any(text in error.reason for text in denies)


def is_about_the_pod(error: ApiError) -> bool:
    """Only then is it worth asking again with another pod. After a time-out, that would take as long again."""
    if isinstance(error, Denial):
        return True
    return error.status in (400, 403, 404, 422) or (error.status == 500 and not _TIMED_OUT.match(str(error)))


def judge(trials: Trials[T], findings: Findings, webhook: str, noun: str = "pods", *, advice: str | None = None) -> str:
    """Returns the failure, or nothing, and adds the warnings and doubts to `findings`.

    For a SHOULD, give `advice`: any words on where the pods were sent. A refusal by the API server then only warns.
    """
    if left_out := trials.reasons(Fate.LEFT_OUT):
        findings.attach(f"{noun} that were left out", reasons_under("The cluster refuses:", left_out))
    if denied := trials.reasons(Fate.DENIED):
        findings.warn(reasons_under("Not tested, as they are denied on purpose:", denied))
    if unexplained := trials.reasons(Fate.UNEXPLAINED):
        heading = f"{webhook} denies valid {noun} with a code that is neither 403 (policy) nor 500 (a crash):"
        findings.doubts.append(f"{reasons_under(heading, unexplained)}\n{HOW_TO_DECLARE}")
    heading = f"With {webhook} in the path, valid {noun} fail{advice or ''}:"
    if advice is not None and (refused := trials.reasons(Fate.REFUSED)):
        findings.warn(reasons_under(heading, refused))
    failed = trials.reasons(Fate.UNANSWERED, *([Fate.REFUSED] if advice is None else []))
    return reasons_under(heading, failed) if failed else ""


def conclude(
    trials: Trials[T], findings: Findings, webhook: str, noun: str = "pods", *, advice: str | None = None
) -> None:
    """As `judge`, for a check that sends nothing else: it fails, or is unsupported if nothing could be tested."""
    fates = {each.fate for each in trials}
    if fates and fates <= {Fate.DENIED, Fate.LEFT_OUT}:
        if denied := trials.reasons(Fate.DENIED):
            raise Unsupported(reasons_under(f"{webhook} denies all such {noun} on purpose:", denied))
        heading = f"no such {noun} are valid with the target's triggers:"
        raise Unsupported(reasons_under(heading, trials.reasons(Fate.LEFT_OUT)))
    failure = judge(trials, findings, webhook, noun, advice=advice)
    expect(not failure, failure)


def _send(sender: Sender, cases: Sequence[tuple[str, Case[T]]]) -> Trials[T]:
    def send_control(name: str, case: Case[T]) -> Callable[[], T] | Trial[T]:
        try:
            return case()
        except ApiError as error:
            if not is_about_the_pod(error):
                raise
            return Trial(name, Fate.LEFT_OUT, str(error), error=error)

    def send(name: str, request: Callable[[], T] | Trial[T]) -> Trial[T]:
        try:
            return request if isinstance(request, Trial) else Trial(name, Fate.ADMITTED, result=request())
        except ApiError as error:
            return Trial(name, fate_of(error, sender.denies), str(error) or f"HTTP {error.status}", error=error)

    names = [name for name, _ in cases]
    with ThreadPoolExecutor(sender.at_once) as pool:
        each = pool.map if sender.at_once > 1 and len(cases) > 1 else map
        requests, before = sender.past_the_webhook(lambda: list(each(send_control, names, [c for _, c in cases])))
        trials = Trials(each(send, names, requests))
    trials.calls = sender.count() - before
    return trials


def _failing_open(
    sender: Sender, cases: Sequence[tuple[str, Case[T]]], suspects: list[int], calls: Calls
) -> Iterator[int]:
    """A request that crashes the webhook looks like one that it chose to leave, so halves of them are sent again."""
    if len(suspects) < 2 or calls.failed_open >= calls.made:
        yield from suspects
        return
    for half in suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]:
        if (again := _send(sender, [cases[number] for number in half]).calls).failed_open:
            yield from _failing_open(sender, cases, half, again)
