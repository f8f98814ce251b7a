"""`podconform probe`: tests one running webhook, with no cluster."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from podconform.checks.probe.registration import EVERY_POD, read_registration
from podconform.checks.probe.subject import Subject
from podconform.commands.checklist import conclude
from podconform.common.errors import CannotTell
from podconform.pods.files import named_pods
from podconform.pods.ownership import parse_pointer, reorder
from podconform.reporting.checklist import report_of

_TIMEOUT = 10  # the API server's default for a webhook
_NOT_TESTED = (
    "Not tested: whether its output is valid, any request but a new pod, and how it does beside another webhook. "
    "--k8s VERSION tests those behind a real API server."
)


def probe(
    url: str,
    ca: Path | None,
    allow: list[str],
    pods: list[Path],
    timeout_scale: float,
    out: Path | None = None,
    *,
    allow_reorder: Sequence[str] = (),
    configuration: Path | None = None,
    k8s: str | None = None,
    k: str | None = None,
) -> int:
    for pointer in allow:
        parse_pointer(pointer)
    if k and k8s is None:
        raise CannotTell("-k needs --k8s: the probe's own checks share their reviews, so they all run")
    owns = (*allow, *map(reorder, allow_reorder))
    subject = Subject(url, ca, min(_TIMEOUT * timeout_scale, 86_400), owns, named_pods(pods), EVERY_POD)
    subject.client().close()  # a bad URL or CA ends here
    if configuration:
        subject = replace(subject, registration=read_registration(configuration, url))
    if k8s is None:
        findings = subject.probed.findings
        findings.notes.append(_NOT_TESTED)
        return conclude(report_of("probe", findings.results(url), url), out)

    from podconform.commands.probe_k8s import probe_behind_api_server  # pytest is slow to import

    given: dict[str, Sequence[object]] = {
        "--ca": [ca],
        "--configuration": [configuration],
        "--pod": pods,
        "--allow": allow,
        "--allow-reorder": allow_reorder,
    }
    flags = [url, *(f"{flag}={value}" for flag, values in given.items() for value in values if value)]
    return probe_behind_api_server(subject, k8s, k, out, timeout_scale, flags)
