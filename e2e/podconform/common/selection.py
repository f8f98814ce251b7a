"""Which checks `-k` selects, the same for `run`, `probe` and `list`."""

import ast
import re
from collections.abc import Callable, Collection
from functools import partial

from podconform.common.catalogue import names_of
from podconform.common.errors import CannotTell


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
