from argparse import ArgumentParser
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509 import load_pem_x509_certificate as load

from podconform.common.errors import CannotTell
from podconform.deploy.tls.cert_manager_stand_in import is_pair, issued
from podconform.deploy.tls.certificates import is_vouched_for
from podconform.plugin.options import RUN_OPTIONS
from podconform.plugin.plan import make_plan

ROOT = {"secretName": "root", "isCA": True, "privateKey": {"rotationPolicy": "Never"}}
LEAF = {"secretName": "leaf", "dnsNames": ["hook.home.svc"]}


def test_a_leaf_is_signed_by_its_authority_and_names_its_hosts():
    root = issued(ROOT, {}, None)
    leaf = issued(LEAF, {}, root)

    load(leaf["tls.crt"]).verify_directly_issued_by(load(leaf["ca.crt"]))
    names = load(leaf["tls.crt"]).extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert names.get_values_for_type(x509.DNSName) == ["hook.home.svc"]
    assert leaf["ca.crt"] == root["tls.crt"] == root["ca.crt"]


@pytest.mark.parametrize(("spec", "keeps_key"), [(ROOT, True), (LEAF, False)])
def test_a_renewal_keeps_the_key_only_if_asked(spec, keeps_key):
    old = issued(spec, {}, None)
    new = issued(spec, old, None)

    assert new["tls.crt"] != old["tls.crt"]
    assert (new["tls.key"] == old["tls.key"]) == keeps_key


@pytest.mark.parametrize(
    ("wanted", "header"),
    [
        ({}, b"BEGIN RSA PRIVATE KEY"),
        ({"algorithm": "ECDSA", "size": 384}, b"BEGIN EC PRIVATE KEY"),
        ({"algorithm": "ECDSA", "encoding": "PKCS8"}, b"BEGIN PRIVATE KEY"),
        ({"algorithm": "Ed25519"}, b"BEGIN PRIVATE KEY"),
    ],
)
def test_the_key_is_of_the_kind_that_was_asked_for(wanted, header):
    entries = issued(LEAF | {"privateKey": wanted}, {}, None)

    assert header in entries["tls.key"]
    assert is_pair(entries)


def test_a_certificate_lasts_for_its_duration():
    left = load(issued(LEAF | {"duration": "48h30m0s"}, {}, None)["tls.crt"]).not_valid_after_utc - datetime.now(UTC)

    assert timedelta(hours=48) < left <= timedelta(hours=48, minutes=30)


def test_a_leaf_of_an_intermediate_carries_its_chain():
    root = issued(ROOT, {}, None)
    intermediate = issued(ROOT | {"secretName": "intermediate"}, {}, root)
    leaf = issued(LEAF, {}, intermediate)

    assert leaf["tls.crt"].endswith(intermediate["tls.crt"])
    assert leaf["ca.crt"] == root["tls.crt"]


@pytest.mark.parametrize(
    ("spec", "authority", "overlaps"),
    [
        (LEAF, issued(ROOT, {}, None), True),
        (ROOT, None, True),
        (LEAF, None, False),
        (LEAF | {"isCA": True}, None, False),
        (ROOT | {"isCA": False}, None, False),
    ],
)
def test_the_old_certificate_is_trusted_after_a_renewal_only_under_a_lasting_ca(spec, authority, overlaps):
    old = issued(spec, {}, authority)

    assert is_vouched_for(old["tls.crt"], old["ca.crt"])
    assert is_vouched_for(old["tls.crt"], issued(spec, old, authority)["ca.crt"]) == overlaps


def test_bad_pairs_are_told_from_good_ones():
    one, other = issued(LEAF, {}, None), issued(LEAF, {}, None)

    assert is_pair(one)
    assert not is_pair({})
    assert not is_pair(one | {"tls.key": other["tls.key"]})
    assert not is_pair(one | {"tls.crt": one["tls.crt"][:200]})


@pytest.mark.parametrize(
    ("provider", "text", "words"),
    [
        ("embedded", "{}", "is for --provider kind"),
        ("kind", "- a list", "is not a cert-manager.yaml"),
        ("kind", "{apiVersion: v1, kind: Namespace, metadata: {name: other}}", "is not a cert-manager.yaml"),
    ],
)
def test_a_wrong_manifest_is_refused_before_anything_starts(tmp_path, provider, text, words):
    (tmp_path / "manifest.yaml").write_text(text)
    options = run_options(f"--provider={provider}", f"--cert-manager-manifest={tmp_path / 'manifest.yaml'}")

    with pytest.raises(CannotTell, match=words):
        make_plan(options)


def run_options(*arguments):
    parser = ArgumentParser()
    for flag, settings in RUN_OPTIONS.items():
        parser.add_argument(flag, **settings)
    return parser.parse_args(arguments)
