"""`podconform probe`: tests one running webhook, or policies, with no cluster."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from rich.console import Console

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.findings import ProbeCheck, ProbeFindings
from podconform.checks.probe.registration import EVERY_POD, read_registration
from podconform.checks.probe.validator import Validator
from podconform.common.errors import CannotTell
from podconform.common.waiting import set_timeout_scale
from podconform.pods.given import named_pods
from podconform.pods.ownership import owned
from podconform.reporting.checklist import announce, report_of
from podconform.reporting.terminal import print_text

_NOT_TESTED = (
    "Not tested: extreme names and values, special kinds of pod, calls at the same time, any request but a new pod, "
    "and how it does beside another webhook. "
    "--k8s VERSION tests those behind a real API server."
)


def probe(options: Namespace) -> int:
    _take_url_from_pods(options)
    owns, url = owned(options.allow, options.allow_reorder), options.url
    if options.policy:
        return _probe_policies(options, owns)
    if url is None:
        raise CannotTell("name the webhook's URL, or policies with --policy; see `podconform probe --help`")
    if options.k and options.k8s is None:
        raise CannotTell("-k needs --k8s: the probe's own checks share their reviews, so they all run")
    if options.write_kubeconfig and options.k8s is None:
        raise CannotTell("--write-kubeconfig needs --k8s, which starts the API server")
    if options.no_validate and options.k8s is not None:
        raise CannotTell("--no-validate starts no API server, and --k8s starts one; leave one out")
    endpoint = Endpoint(
        url, options.ca, options.timeout_scale, owns, named_pods(options.pod), EVERY_POD, tuple(options.denies)
    )
    if options.client_key and not options.client_cert:
        raise CannotTell("--client-key needs --client-cert")
    endpoint = replace(endpoint, client_pair=tuple(filter(None, (options.client_cert, options.client_key))))
    # A bad URL or CA ends here. A webhook that is yet to start may be yet to write its CA.
    replace(endpoint, ca=None if options.write_kubeconfig else endpoint.ca).client().close()
    if options.configuration:
        endpoint = replace(endpoint, registration=read_registration(options.configuration, url))
    if options.k8s is None:
        endpoint = replace(endpoint, records=bool(options.out))
        findings = endpoint.probed.findings if options.no_validate else _validated(endpoint)
        findings.notes += [*endpoint.pods.notes, _NOT_TESTED]
        findings.remarks[ProbeCheck.FIELDS].warnings += endpoint.pods.warnings
        report = report_of("probe", findings.results(url), findings.mutators.values(), url)
        report.runs[0].mutations = findings.mutations
        return announce(report, options.out, options.strict)

    from podconform.commands.probe_k8s import probe_webhook  # pytest is slow to import

    return probe_webhook(endpoint, options)


def _take_url_from_pods(options: Namespace) -> None:
    """In `--pod pod.yaml URL`, the flag takes both words."""
    for paths in options.pod:
        for word in [word for word in paths[1:] if "://" in word]:
            if options.url is not None:
                raise CannotTell("a probe takes one URL, and --pod takes none")
            options.url = word
            paths.remove(word)


def _probe_policies(options: Namespace, owns: Sequence[str]) -> int:
    for_webhooks = {"a URL": options.url, "--ca": options.ca, "--configuration": options.configuration}
    for_webhooks |= {"--denies": options.denies, "--no-validate": options.no_validate}
    for_webhooks |= {"--client-cert": options.client_cert, "--client-key": options.client_key}
    for_webhooks |= {"--write-kubeconfig": options.write_kubeconfig}
    if given := [flag for flag, value in for_webhooks.items() if value]:
        raise CannotTell(f"{given[0]} is for a webhook, so it does not go with --policy")

    from podconform.commands.probe_k8s import probe_policies

    return probe_policies(options, owns)


def _validated(endpoint: Endpoint) -> ProbeFindings:
    endpoint.connect()  # nothing is downloaded or started for a webhook that cannot be reached
    set_timeout_scale(max(1, endpoint.timeout_scale))
    with closing(Validator(lambda message: print_text(Console(stderr=True), message, "cyan"))) as validator:
        validator.launch()
        return replace(endpoint, validator=validator).probed.findings
