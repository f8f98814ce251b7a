"""Every check, and which of them `-k` selects. They are read from their source, so listing them is instant."""

import ast
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from podconform.common.errors import CannotTell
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


def select(expression: str, ids: Collection[str], version: str = "") -> list[str]:
    """A whole id selects that check alone. Any other word selects every id that holds it, or a whole version."""
    known = {name for check_id in ids for name in names_of(check_id)}

    def matches(check_id: str, word: str) -> bool:
        plain = _plain(word)
        if whole := known & {word, plain}:
            return not whole.isdisjoint(names_of(check_id))
        group, slash, name = plain.partition("/")
        own_group, own_name = _plain(check_id).split("/", 1)
        if slash and group in own_group and name in own_name:
            return True
        return word == version or plain.removeprefix("test-").removesuffix(".py") in _plain(check_id)

    if expression in known:  # its parameters may hold anything
        return [check_id for check_id in ids if expression in names_of(check_id)]
    holds = _compiled(expression)
    return [check_id for check_id in ids if holds(partial(matches, check_id))]


def _compiled(expression: str) -> Callable[[Callable[[str], bool]], bool]:
    """Words, joined by `and`, `or`, `not` and brackets, as in pytest."""

    def holds(node: ast.expr, matches: Callable[[str], bool]) -> bool:
        match node:
            case ast.BoolOp(op, values):
                return (all if isinstance(op, ast.And) else any)([holds(value, matches) for value in values])
            case ast.UnaryOp(_, operand):
                return not holds(operand, matches)
            case ast.List([ast.Constant(str(word))]):
                return matches(word)
        raise SyntaxError

    tokens = re.findall(r"[()]|[^\s()]+", expression) or ["/"]
    source = " ".join(token if token in ("(", ")", "and", "or", "not") else repr([token]) for token in tokens)
    try:
        tree = ast.parse(source, mode="eval").body
        holds(tree, bool)
    except (SyntaxError, RecursionError, MemoryError):
        raise CannotTell(f"cannot read -k {expression!r}: join words with `and`, `or`, `not` and brackets") from None
    return partial(holds, tree)


def _plain(text: str) -> str:
    return text.lower().replace("_", "-")
