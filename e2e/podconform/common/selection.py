"""Which checks `-k` selects, the same for `run`, `probe` and `list`."""

from collections.abc import Collection
from functools import partial

from _pytest.mark.expression import Expression

from podconform.common.catalogue import names_of
from podconform.common.errors import CannotTell


def select(expression: str, ids: Collection[str], version: str = "") -> list[str]:
    """A whole id selects that check alone. Any other word selects every id that holds it, or a whole version."""
    known = {name for check_id in ids for name in names_of(check_id)}

    def matches(check_id: str, word: str, /, **_: object) -> bool:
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
    try:
        parsed = Expression.compile(expression.strip() or "/")
    except SyntaxError as error:
        raise CannotTell(f"cannot read -k {expression!r}: {error.msg}") from None
    return [check_id for check_id in ids if parsed.evaluate(partial(matches, check_id))]


def _plain(text: str) -> str:
    return text.lower().replace("_", "-")
