"""Kubernetes quantities, such as `500m`."""

import re
from decimal import Decimal
from typing import Any

# The library also takes `NaN`, `1_000`, `1K` and `1e3Mi`, which the API server refuses.
_FORM = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?")


def is_quantity(value: Any) -> bool:
    return bool(_FORM.fullmatch(str(value)))


def is_zero(quantity: Any) -> bool:
    form = _FORM.fullmatch(str(quantity))
    return form is not None and Decimal(form[1]) == 0


def amount_of(quantity: Any) -> Decimal | None:
    """The same number for `1Gi` and `1024Mi`. None for what is not a quantity."""
    if not is_quantity(quantity):
        return None
    from kubernetes.utils import parse_quantity  # slow to import, and most probes never come here

    return Decimal(parse_quantity(str(quantity)))
