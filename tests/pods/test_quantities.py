from decimal import Decimal

import pytest

from podconform.pods.decoding import amount_of, is_zero


@pytest.mark.parametrize(
    ("quantity", "amount"),
    [("1.5Gi", 3 * 2**29), ("+.5k", 500), ("100m", "0.1"), (0.1, "0.1"), ("2E", 2 * 10**18), ("2E3", 2000), ("5.", 5)],
)
def test_a_quantity_has_its_exact_amount(quantity, amount):
    assert amount_of(quantity) == Decimal(amount)


@pytest.mark.parametrize("text", ["NaN", "Infinity", "1_000", "1K", "1ki", "1e3Mi", "1e999999", "", True, None])
def test_what_the_api_server_refuses_has_none(text):
    assert amount_of(text) is None


@pytest.mark.parametrize("text", ["0", 0, 0.0, "-0", "0.0Gi", ".0m", "0e5", "1n", "10", "0.01", "1e-9", "0x", "", None])
def test_zero_is_told_without_the_library_as_with_it(text):
    assert is_zero(text) == (amount_of(text) == 0)
