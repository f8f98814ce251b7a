"""`podconform probe`: tests one running webhook, with no cluster."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from rich.console import Console

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.findings import ProbeFindings
from podconform.checks.probe.registration import EVERY_POD, read_registration
from podconform.checks.probe.validator import Validator
from podconform.common.errors import CannotTell
from podconform.common.waiting import set_timeout_scale
from podconform.pods.files import named_pods
from podconform.pods.ownership import owned
from podconform.reporting.checklist import announce, report_of
from podconform.reporting.terminal import print_text

_NOT_TESTED = (
    "Not tested: any request but a new pod, and how it does beside another webhook. "
    "--k8s VERSION tests those behind a real API server."
)


def probe(options: Namespace) -> int:
    owns, url = owned(options.allow, options.allow_reorder), options.url
    if options.k and options.k8s is None:
        raise CannotTell("-k needs --k8s: the probe's own checks share their reviews, so they all run")
    if options.no_validate and options.k8s is not None:
        raise CannotTell("--no-validate starts no API server, and --k8s starts one; leave one out")
    endpoint = Endpoint(
        url, options.ca, options.timeout_scale, owns, named_pods(options.pod), EVERY_POD, tuple(options.denies)
    )
    endpoint.client().close()  # a bad URL or CA ends here
    if options.configuration:
        endpoint = replace(endpoint, registration=read_registration(options.configuration, url))
    if options.k8s is None:
        findings = endpoint.probed.findings if options.no_validate else _validated(endpoint)
        findings.notes.append(_NOT_TESTED)
        report = report_of("probe", findings.results(url), findings.mutators.values(), url)
        return announce(report, options.out, options.strict)

    from podconform.commands.probe_k8s import probe_behind_api_server  # pytest is slow to import

    given: dict[str, Sequence[object]] = {
        "--ca": [options.ca],
        "--configuration": [options.configuration],
        "--pod": options.pod,
        "--allow": options.allow,
        "--allow-reorder": options.allow_reorder,
        "--denies": options.denies,
    }
    flags = [url, *(f"{flag}={value}" for flag, values in given.items() for value in values if value)]
    return probe_behind_api_server(
        endpoint, options.k8s, options.k, options.out, options.timeout_scale, flags, options.strict
    )


def _validated(endpoint: Endpoint) -> ProbeFindings:
    with closing(endpoint.client()) as client:
        client.connect()  # nothing is downloaded or started for a webhook that cannot be reached
    set_timeout_scale(max(1, endpoint.timeout_scale))
    with closing(Validator(lambda message: print_text(Console(stderr=True), message, "cyan"))) as validator:
        validator.launch()
        return replace(endpoint, validator=validator).probed.findings
