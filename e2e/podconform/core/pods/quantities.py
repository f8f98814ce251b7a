"""Kubernetes quantities, such as `500m`."""

import re
from decimal import Decimal
from typing import Any

_QUANTITY = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|([KMGTPE])i|([numkMGTPE]))?")
_POWERS = {"n": -3, "u": -2, "m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


def amount_of(quantity: Any) -> Decimal | None:
    """The same number for `1Gi` and `1024Mi`. None for what is not a quantity."""
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        return None
    digits, exponent, binary, decimal = match.groups()
    power = _POWERS.get(binary or decimal, 0)
    return Decimal(digits).scaleb(int(exponent or 0)) * Decimal(1024 if binary else 1000) ** power
