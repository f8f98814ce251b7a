"""`junit.xml`: a suite for each version, and a case for each check in it."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from podconform.core.report import CheckResult, Outcome, Report, Run
from podconform.core.text import printable
from podconform.core.verdict import doubt_of, was_lost
from podconform.reporting.overview import reason, waiver_of

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(report: Report) -> str:
    root = Element("testsuites", name=f"podconform {report.target.name}")
    root.extend([_suite(run) for run in report.runs])
    if not report.runs:
        _add_run_error(SubElement(root, "testsuite", name="podconform"), "podconform", "nothing ran")
    for element in (root, *root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{printable(ElementTree.tostring(root, encoding="unicode"))}\n'


def _suite(run: Run) -> Element:
    suite = Element("testsuite", name=run.label, time=f"{sum(check.seconds for check in run.checks):.3f}")
    properties = SubElement(suite, "properties")
    facts = [("kubernetes", run.kubernetes), ("provider", run.provider), *run.tools.items()]
    facts += [("simulated", part) for part in run.simulated] + [("warning", text) for text in run.warnings]
    for name, value in facts:
        SubElement(properties, "property", name=name, value=value)
    suite.extend([_case(run, check) for check in run.checks])
    # A version that cannot tell must not look green just because no check of it carries the error.
    if (doubt := doubt_of(run)) and suite.find(".//error") is None:
        _add_run_error(suite, run.label, run.error or doubt)
    return suite


def _case(run: Run, check: CheckResult) -> Element:
    case = Element("testcase", classname=check.group, name=f"{check.id} [{run.label}]", time=f"{check.seconds:.3f}")
    if check.waived:
        SubElement(case, "skipped", message=waiver_of(check)).text = check.message
    elif check.outcome == Outcome.FAILED:
        _add_result(case, "failure", check.message + (f"\nAgain: {check.again}" if check.again else ""))
    elif check.inconclusive:
        _add_result(case, "error", f"inconclusive: {reason(check)}")
    elif was_lost(check):
        _add_result(case, "error", run.error or reason(check))
    elif check.outcome != Outcome.PASSED:
        SubElement(case, "skipped", message=f"{check.outcome}: {reason(check)}")
    output = [f"Warning: {warning}" for warning in check.warnings] + check.notes
    output += [f"--- {name} ---\n{text}" for name, text in check.evidence.items()]
    if output:
        SubElement(case, "system-out").text = "\n".join(output)
    return case


def _add_run_error(suite: Element, label: str, text: str) -> None:
    _add_result(SubElement(suite, "testcase", classname="run", name=f"run [{label}]"), "error", text)


def _add_result(case: Element, tag: str, text: str) -> None:
    SubElement(case, tag, message=text.strip().partition("\n")[0]).text = text
