import re
from datetime import date
from pathlib import Path

import pytest

from podconform.common.errors import CannotTell
from podconform.common.versions import (
    END_OF_SUPPORT,
    VERSIONS,
    Version,
    select_versions,
    support_notice,
    versions_for_node_image,
)

README = (Path(__file__).parents[2] / "README.md").read_text()


@pytest.mark.parametrize("provider", ["kind", "embedded"])
def test_the_readmes_versions_run_on_whatever_auto_chooses(provider):
    named = re.findall(r"(?m)^(?!.*(?i:provider[ =]))(?:make|podconform) .*(?:K8S=|--k8s[ =])(\S+)", README)

    assert all(select_versions(wanted, provider) for wanted in [*named, "1.29,1.34"])


def test_each_row_has_a_pinned_image_of_its_minor_and_an_end_of_support():
    for version in VERSIONS:
        assert re.fullmatch(rf"kindest/node:v{version}\.\d+@sha256:[0-9a-f]{{64}}", version.node_image.reference)
    assert list(END_OF_SUPPORT) == [version.minor for version in VERSIONS]


@pytest.mark.parametrize(
    ("wanted", "image", "chosen"),
    [
        (None, "kindest/node:v1.99.0@sha256:00", "1.99"),
        (None, "localhost:5000/node:v1.33.4", "1.33"),
        (None, "localhost:5000/node", "1.34"),
        ("1.99", "node:latest", "1.99"),
    ],
)
def test_a_node_image_brings_its_own_minor(wanted, image, chosen):
    assert list(map(str, versions_for_node_image(wanted, image))) == [chosen]


def test_embedded_takes_any_later_minor_and_switches_policies_on_only_while_they_are_beta():
    versions = select_versions("1.33,1.34,1.35,1.36,1.99", "embedded")

    assert [version.minor for version in versions if version.runtime_config] == [34, 35]
    assert [version.feature_gates for version in versions[3:]] == [{}, {}]


def test_a_minor_that_cannot_run_says_what_would_run_it():
    with pytest.raises(CannotTell, match=r"kind runs it with --node-image$"):
        select_versions("1.99", "kind")
    with pytest.raises(CannotTell, match=r"no Kubernetes '1\.28'.* or all$"):
        versions_for_node_image(None, "kindest/node:v1.28.15")


@pytest.mark.parametrize(
    ("minors", "today", "notice"),
    [
        ([34], date(2026, 10, 27), None),
        ([34, 37], date(2026, 10, 28), "Upstream support for Kubernetes 1.34 ended on 2026-10-27."),
        ([29, 34, 37], date(2026, 10, 28), "Upstream support for Kubernetes 1.29, 1.34 ended."),
        ([99], date(2040, 1, 1), None),
    ],
)
def test_one_line_names_the_versions_past_their_support(minors, today, notice):
    assert support_notice([Version(minor) for minor in minors], today) == notice
