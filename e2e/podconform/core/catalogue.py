"""Every check, read from the checks' source. Nothing is imported, so listing them is instant."""

import ast
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CHECKS_FOLDER = Path(__file__).resolve().parent.parent / "checks"
# In the order in which they run: those that leave the release as installed come first, so that they can share it.
GROUPS = (
    "image-volumes",
    "native-sidecars",
    "pod-fields",
    "configuration",
    "coexistence",
    "linstor-scheduling",
    "selector-isolation",
    "cert-rotation",
    "availability",
    "upgrade",
)


@dataclass(frozen=True)
class Check:
    id: str
    group: str
    requirement: str
    needs: tuple[str, ...]


def check_id(file: Path, function: str) -> str:
    return f"{_dashed(file.stem)}/{_dashed(function)}"


@cache
def catalogue() -> tuple[Check, ...]:
    files = sorted(CHECKS_FOLDER.glob("test_*.py"), key=lambda file: GROUPS.index(_dashed(file.stem)))
    return tuple(
        Check(
            id=check_id(file, node.name),
            group=_dashed(file.stem),
            requirement=" ".join((ast.get_docstring(node) or "").split("\n\n")[0].split()),
            needs=tuple(_dashed(name) for name in _required_names(node)),
        )
        for file in files
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    )


def _required_names(function: ast.FunctionDef) -> list[str]:
    calls = [d for d in function.decorator_list if isinstance(d, ast.Call) and ast.unparse(d.func) == "requires"]
    return [argument.attr for call in calls for argument in call.args if isinstance(argument, ast.Attribute)]


def _dashed(name: str) -> str:
    return name.removeprefix("test_").replace("_", "-").lower()
