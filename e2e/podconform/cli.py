"""The commands. Each imports its own code only when it is called, so that `--help` and `list` answer at once."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from podconform.common.errors import CannotTell
from podconform.plugin.options import PYTEST_KUBECONFIG, RUN_OPTIONS, TIMEOUT_SCALE, AddUp, Once, dest_of, named_path
from podconform.reporting.stale import DEFAULT_OUT, expect_no_foreign_file, remove_reports, remove_reports_named_in

_EXIT_CODES = "Exit codes: 0 all that was asked for passed, 1 something failed, 2 could not tell."
_SPELLINGS = {PYTEST_KUBECONFIG: ["--kubeconfig"], "--values": ["-f", "--values"]}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, Once)  # for every flag that names no other action

    def error(self, message: str) -> NoReturn:
        raise CannotTell(f"{message}; see `{self.prog} --help`")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"podconform {version('podconform')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    try:
        code = _dispatch(_parse(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except CannotTell as error:
        return _refuse(str(error), error.explanation)
    except KeyboardInterrupt:
        return _refuse("interrupted")
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except Exception as error:  # Python would exit with 1, which says that the webhook failed
        if os.environ.get("PODCONFORM_DEBUG"):
            raise
        return _refuse(f"internal error, {error!r}; PODCONFORM_DEBUG=1 shows where")
    return code


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Also removes the last reports from `--out`, before anything can go wrong or be interrupted."""
    try:
        options = _parser().parse_args(arguments)
    except CannotTell:
        from podconform.common.redaction import register_helm_values, register_values

        register_values(" ".join(arguments))  # the error quotes them
        register_helm_values(re.findall(r"(?:^|[ =,])\w[^ =]*=(\S+)", " ".join(arguments)))
        if not {"gate", "diff", "init"}.intersection(arguments[:1]):  # they write no reports
            remove_reports_named_in(arguments, DEFAULT_OUT if "run" in arguments else None)
        raise
    if getattr(options, "last_failed", False):
        from podconform.reporting.stored import last_failed

        try:
            options.last = last_failed(Path(options.out))
        except CannotTell:
            remove_reports(Path(options.out))
            raise
        if options.last.ids:  # that report is no pass, and a slip in the options should not cost the list
            return options
    if getattr(options, "out", None) is not None:
        remove_reports(Path(options.out))
        expect_no_foreign_file(Path(options.out))
    return options


def _refuse(cause: str, explanation: Sequence[str] = ()) -> int:
    from podconform.common.redaction import redact
    from podconform.common.text import one_line, without_commands

    for line in (f"podconform: {cause}", *(f"  {line}" for line in explanation)):
        print(without_commands(one_line(redact(line), limit=2000)), file=sys.stderr)
    return 2


def _dispatch(options: argparse.Namespace) -> int:
    if options.command in ("run", "probe"):
        from podconform.common.digests import given_key

        given_key()  # a bad one shows before a cluster is made
    match options.command:
        case "run":
            from podconform.commands.run import run

            return run(options)
        case "probe":
            from podconform.commands.probe import probe

            return probe(options)
        case "audit":
            from podconform.commands.audit import audit

            return audit(options)
        case "gate":
            from podconform.commands.gate import gate, wanted_identity

            return gate(
                options.paths, options.require, options.allow_embedded, wanted_identity(options), options.strict
            )
        case "diff":
            from podconform.commands.diff import diff

            return diff(options.old, options.new, options.markdown)
        case "init":
            from podconform.commands.init import init
            from podconform.target.overrides import Overrides

            overrides = Overrides(options.values or (), options.set or (), options.set_string or ())
            return init(options.sources, overrides, options.chart_version)
        case "schema":
            from podconform.target.validation import schema_text

            print(schema_text(), end="")
            return 0
        case _:
            from podconform.commands.listing import list_checks

            return list_checks(options.markdown, options.json, options.k)


def _parser() -> _Parser:
    parser = _Parser(prog="podconform", description="Tests a Kubernetes mutating webhook.", epilog=_EXIT_CODES)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str = _EXIT_CODES) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False)

    def takes_pods(sub: argparse.ArgumentParser) -> None:
        pods = "pods or workloads: files, folders, or - for standard input"
        sub.add_argument("--pod", action="append", nargs="+", default=[], type=named_path, metavar="PATH", help=pods)
        policy = "a denial whose message holds this text is policy, whatever its status code"
        sub.add_argument("--denies", action="append", default=[], type=_words, metavar="TEXT", help=policy)
        sub.add_argument("--out", type=_path, metavar="DIR", help="also write the reports there")
        sub.add_argument("--timeout-scale", **TIMEOUT_SCALE)

    init = command("init", "print a first target file for a chart, a Kustomize folder or manifests; no cluster")
    sources = "a chart's folder, archive or oci:// reference; a Kustomize folder; or files of objects, or their folder"
    init.add_argument("sources", nargs="+", metavar="SOURCE", help=sources)
    for flag in ("--values", "--set", "--set-string"):
        init.add_argument(*_SPELLINGS.get(flag, [flag]), **RUN_OPTIONS[flag])
    init.add_argument("--chart-version", default="", metavar="VERSION", help="the version of a chart that helm pulls")

    run = command("run", "deploy a webhook's chart to a cluster, and run the checks")
    for flag, settings in RUN_OPTIONS.items():
        run.add_argument(*_SPELLINGS.get(flag, [flag]), dest=dest_of(flag), **settings)
    selects = "only the checks that match: an id, or words of ids, as 'image-volumes or cert-rotation'"
    run.add_argument("-k", metavar="EXPR", help=selects)
    run.add_argument("--last-failed", "--lf", action="store_true", help="only the checks that failed in --out's report")
    run.add_argument("-x", "--exitfirst", action="store_true", help="stop at the first failed or inconclusive check")
    run.add_argument("-v", "--verbose", action="store_true", help="also print times, notes, reasons and evidence")
    run.add_argument("--jobs", type=_count, metavar="N", help="clusters at once (default: by cores and memory)")

    listing = command("list", "print every check, with its requirement and what it needs")
    listing.add_argument("-k", metavar="EXPR", help=selects)
    form = listing.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as a JSON list")
    form.add_argument("--markdown", action="store_true", help="as the page docs/checks.md")

    probe = command("probe", "test one running webhook directly, or policies, with no cluster")
    probe.add_argument("url", nargs="?", metavar="URL", help="the webhook's address, with its path")
    policies = "in place of a URL: MutatingAdmissionPolicies, with their bindings and parameters"
    probe.add_argument("--policy", action="append", default=[], type=_path, metavar="FILE", help=policies)
    probe.add_argument("--ca", type=Path, metavar="FILE", help="the CA that signed its certificate")
    probe.add_argument("--client-cert", type=Path, metavar="FILE", help="a certificate to present, if it demands one")
    probe.add_argument("--client-key", type=Path, metavar="FILE", help="its key, if that is in another file")
    owns = "a JSON pointer that the webhook owns, with all below it"
    probe.add_argument("--allow", action="append", default=[], metavar="POINTER", help=owns)
    reorders = "a JSON pointer to a list whose existing items it may move"
    probe.add_argument("--allow-reorder", action="append", default=[], metavar="POINTER", help=reorders)
    configuration = "its MutatingWebhookConfiguration, for the rules, selectors and review versions"
    probe.add_argument("--configuration", type=Path, metavar="FILE", help=configuration)
    behind = "also put it behind a real API server of this minor, and run every check that needs no chart"
    probe.add_argument("--k8s", metavar="VERSION", help=behind)
    reads = "with --k8s: write the API server's kubeconfig to this new file, and wait for the webhook to start"
    probe.add_argument("--write-kubeconfig", type=Path, metavar="FILE", help=reads)
    probe.add_argument("-k", metavar="EXPR", help="with --k8s or --policy, only the checks that match")
    probe.add_argument("--no-validate", action="store_true", help="start no API server to validate its output")
    takes_pods(probe)

    audit = command("audit", "find which webhooks and policies of a live cluster damage pods; dry runs only")
    audit.add_argument("--kubeconfig", required=True, type=Path, metavar="FILE", help="the cluster; no other is used")
    audit.add_argument("--context", **RUN_OPTIONS["--context"])
    audit.add_argument(
        "--namespace", metavar="NS", help="audit only this one (default: as many as it takes to reach every mutator)"
    )
    way = audit.add_mutually_exclusive_group()
    way.add_argument("--direct", action="store_true", help="also call each webhook itself, so that damage has one name")
    way.add_argument("--running", action="store_true", help="compare existing pods with their templates; only reads")
    rate = "the most dry runs and direct calls in a second (default: 20)"
    audit.add_argument("--qps", type=_count, default=20, metavar="N", help=rate)
    removes = "a JSON pointer to what a webhook removes on purpose"
    audit.add_argument("--allow", action="append", default=[], metavar="POINTER", help=removes)
    audit.add_argument("--allow-reorder", action="append", default=[], metavar="POINTER", help=reorders)
    takes_pods(audit)

    gate = command("gate", "give one release verdict from several runs' reports")
    gate.add_argument("paths", nargs="+", type=_path, metavar="PATH", help="a conformance.json, or a folder of them")
    gate.add_argument("--require", action=AddUp, metavar="LIST", help="the Kubernetes minors that must have passed")
    gate.add_argument("--allow-embedded", action="store_true", help="accept runs that had no kubelet")
    gate.add_argument("--commit", metavar="SHA", help="the commit that the reports must be of (default: git's HEAD)")
    of_target = "the target that they must be of, with the runs' --values, --set and --checks (default: ./target.yaml)"
    gate.add_argument("--target", type=named_path, metavar="FILE", help=of_target)
    for flag in ("--values", "--set", "--set-string", "--checks"):
        gate.add_argument(*_SPELLINGS.get(flag, [flag]), **RUN_OPTIONS[flag]).help = "as the runs had it"

    codes = "Exit codes: 0 the pods come out the same and no check got worse, 1 if not, 2 could not tell."
    diff = command("diff", "compare two reports' pods and outcomes", codes)
    diff.add_argument("old", type=_path, metavar="OLD", help="a conformance.json, or its folder")
    diff.add_argument("new", type=_path, metavar="NEW", help="another")
    diff.add_argument("--markdown", action="store_true", help="for a pull request")

    for judging in run, probe, audit, gate:
        judging.add_argument("--strict", action="store_true", help="exit with 1 if there is any warning")

    command("schema", "print the JSON Schema of target files")
    return parser


def _path(text: str) -> Path:
    return Path(named_path(text))


def _words(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the text is empty, so every message would hold it")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
