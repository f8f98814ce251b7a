"""Every check, read from the checks' source. Nothing is imported, so listing them is instant."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from podconform.common.versions import Feature

CHECKS_FOLDER = Path(__file__).resolve().parent.parent / "checks"
# In the order in which they run: those that leave the release as installed come first, so that they can share it.
GROUPS = (
    "image-volumes",
    "native-sidecars",
    "pod-fields",
    "repeatability",
    "valid-output",
    "other-requests",
    "configuration",
    "coexistence",
    "linstor-scheduling",
    "selector-isolation",
    "cert-rotation",
    "availability",
    "upgrade",
)


@dataclass(frozen=True)
class Bundled:
    name: str  # its package below `podconform`, and the prefix of its placeholders
    feature: Feature  # it is set up for a target that claims this
    placeholders: tuple[str, ...]

    @property
    def plugin(self) -> str:
        """The module with its fixtures, and its `Extension` under the name `Setup`."""
        return f"podconform.{self.name}.plugin"


EXTENSIONS = (Bundled("linstor", Feature.LINSTOR_SCHEDULING, ("linstor.endpoint",)),)
FOLDERS = (CHECKS_FOLDER, *(CHECKS_FOLDER.with_name(bundled.name) for bundled in EXTENSIONS))


@dataclass(frozen=True)
class Check:
    id: str
    group: str
    requirement: str
    needs: tuple[str, ...]


def check_id(file: Path, function: str, classes: Sequence[str] = ()) -> str:
    words = [
        word for name in classes for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z_]+", name.removeprefix("Test"))
    ]
    return f"{_dashed(file.stem)}/{'-'.join([*map(str.lower, words), _dashed(function)])}"


def names_of(check_id: str) -> tuple[str, str]:
    """Its id, and the one without parameters that stands for all its cases."""
    return check_id, check_id.partition("[")[0]


@cache
def catalogue() -> tuple[Check, ...]:
    """The suite's own checks, in the order in which they run."""
    files = [file for folder in FOLDERS for file in folder.rglob("test_*.py")]
    checks: list[Check] = []
    for file in sorted(files, key=lambda file: GROUPS.index(_dashed(file.stem))):
        body = ast.parse(file.read_bytes()).body
        marks = [node.value for node in body if isinstance(node, ast.Assign) and "pytestmark" in ast.unparse(node)]
        for node in body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
                needed = _arguments([*node.decorator_list, *marks], "requires")
                needs = tuple(_dashed(need.attr) for need in needed if isinstance(need, ast.Attribute))
                check = Check(
                    check_id(file, node.name), _dashed(file.stem), requirement_in(ast.get_docstring(node)), needs
                )
                ids = [known.id for known in checks]
                places = [
                    ids.index(ast.literal_eval(other)) + 1 for other in _arguments(node.decorator_list, "runs_after")
                ]
                checks.insert(max(places, default=len(checks)), check)
    return tuple(checks)


def requirement_in(docstring: str | None) -> str:
    """Its first paragraph, on one line."""
    return " ".join((docstring or "").split("\n\n")[0].split())


def _arguments(marks: list[ast.expr], decorator: str) -> list[ast.expr]:
    calls = [d for d in marks if isinstance(d, ast.Call) and ast.unparse(d.func) == decorator]
    return [argument for call in calls for argument in call.args]


def _dashed(name: str) -> str:
    return name.removeprefix("test_").replace("_", "-").lower()
