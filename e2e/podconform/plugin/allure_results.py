"""What Allure shows of a check: its id, group and version, its findings, and no secret."""

from typing import Any

import allure
import allure_commons
import pytest

from podconform.common.redaction import redact
from podconform.common.versions import Version
from podconform.reporting.report import CheckResult


def label(item: pytest.Item, check_id: str, version: Version) -> None:
    assert isinstance(item, pytest.Function)
    group = check_id.split("/")[0]
    allure.title(check_id)(item.function)
    for marker in allure.parent_suite(f"Kubernetes {version}"), allure.suite(group), allure.feature(group):
        item.add_marker(marker)


def attach(result: CheckResult) -> None:
    """`result` is already redacted."""
    remarks = {"waived": result.waived, "warnings": "\n".join(result.warnings), "notes": "\n".join(result.notes)}
    for title, text in (remarks | result.evidence).items():
        if text:
            allure.attach(text.encode(errors="replace"), title, allure.attachment_type.TEXT)


class Redactor:
    """Allure copies an exception's text into the test, and into each step and fixture that it passed through."""

    @allure_commons.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
    def report_result(self, result: Any) -> None:
        _redact(result)

    @allure_commons.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
    def report_container(self, container: Any) -> None:
        for fixture in [*container.befores, *container.afters]:
            _redact(fixture)


def _redact(executed: Any) -> None:
    if details := executed.statusDetails:
        details.message, details.trace = redact(details.message or ""), redact(details.trace or "")
    for step in executed.steps:
        _redact(step)
