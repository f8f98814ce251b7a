"""However a failure is lost from a set of reports, short of forging a result, the gate stays closed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podconform.common.errors import NotRunCause
from podconform.reporting.files import render_json
from podconform.reporting.gate import decide
from podconform.reporting.stored import parse_report
from support.reports import check, report, run

VERSIONS = ["1.32", "1.33", "1.34"]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def exit_code(files, required, allow_embedded):
    return decide([parse_report(str(n), raw) for n, raw in enumerate(files)], required, allow_embedded).exit_code


def encoded(document):
    return json.dumps(document).encode()


def hide(draw, document, position):
    """The files that remain after some accident to the failed check, or to anything that holds it."""
    checks = document["runs"][0]["checks"]
    accident = draw(st.sampled_from(["lose", "replace", "not-run", "cut", "lose-file", "none"]))
    holder, key = draw(
        st.sampled_from(
            [
                (checks[position], "outcome"),
                (checks, position),
                (document["runs"][0], "checks"),
                (document["runs"][0], "kubernetes"),
                (document["runs"], 0),
                (document, "runs"),
                (document, "schema"),
            ]
        )
    )
    if accident == "lose":
        del holder[key]
    elif accident == "replace":
        holder[key] = draw(ANY_JSON)
    elif accident == "not-run":
        causes = [cause for cause in NotRunCause if cause != NotRunCause.NEEDS_KUBELET]
        checks[position] |= {"outcome": "not-run", "cause": draw(st.sampled_from(causes) | ANY_JSON)}
    raw = encoded(document)
    if accident == "cut":
        raw = raw[: draw(st.integers(0, len(raw) - 1))]
    return [] if accident == "lose-file" else [raw]


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.data(), st.sampled_from(["kind", "embedded"]), st.integers(1, 3), st.integers(1, 4))
def test_no_hidden_failure_gives_0(data, provider, versions, size):
    required, allow_embedded = VERSIONS[:versions], provider == "embedded"
    checks = [check(f"group/{n}") for n in range(size)]
    documents = [json.loads(render_json(report(run(*checks, kubernetes=v, provider=provider)))) for v in required]
    assert exit_code(map(encoded, documents), required, allow_embedded) == 0

    victim = documents.pop(data.draw(st.integers(0, versions - 1)))
    position = data.draw(st.integers(0, size - 1))
    victim["runs"][0]["checks"][position]["outcome"] = "failed"
    files = [*map(encoded, documents), *hide(data.draw, victim, position)]

    assert exit_code(data.draw(st.permutations(files)), required, allow_embedded) != 0
