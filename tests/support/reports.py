"""Small reports for the tests of the verdict, the gate and the report files."""

from podconform.common.errors import NotRunCause
from podconform.common.mutations import Answer, Line, Mutation, Mutations
from podconform.common.mutators import Mutator
from podconform.reporting.report import CheckResult, Outcome, Report, Run, TargetIdentity


def check(id="image-volumes/kept", outcome="passed", cause=None, **details):
    return CheckResult(id, id.partition("/")[0], Outcome(outcome), cause=cause and NotRunCause(cause), **details)


def run(*checks, kubernetes="v1.34.3", provider="kind", **details):
    return Run(kubernetes, provider, list(checks), real_nodes=provider == "kind", **details)


def report(*runs):
    return Report(TargetIdentity("example", "sha256:0123", "c0ffee"), "0.1.0", list(runs))


def report_saying(text):
    """A report with this text in every place that can hold other people's words."""
    said = {"message": text, "requirement": text, "again": text, "warnings": [text], "notes": [text]}
    checks = [
        check("a/failed", "failed", evidence={text: text}, **said),
        check("a/passed", **said),
        check("a/unsupported", "unsupported", **said),
        check("a/not-run", "not-run", "provider", **said),
        CheckResult(text, text, Outcome.FAILED),
    ]
    pod = Mutation(text, text, text, text, Answer.ADMITTED, [Line(text, text, text, text)])
    runs = [
        run(
            *checks,
            simulated=[text],
            tools={text: text},
            mutators=[Mutator(text)],
            mutations=Mutations(text, pods=[pod]),
        ),
        run(kubernetes=text, provider=text, error=text),
    ]
    return Report(TargetIdentity(text, text, text), text, runs)
