"""The generator, the schema's table and the patch rules, against a real API server."""

import pytest

from podconform.cluster.api import ApiError
from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.core.generation.coverage import Coverage
from podconform.core.generation.pods import batches, build_pod
from podconform.core.generation.samples import field_samples
from podconform.core.patching import BadPatch, apply_patch
from podconform.core.pods.diff import diff_pods
from podconform.core.pods.schema import builtin_schema, schema_from_openapi
from podconform.core.versions import DEFAULT_VERSION, select_versions
from podconform.probe.variants import ORDINARY_POD, placed, variants_of

pytestmark = pytest.mark.cluster
(VERSION,) = select_versions(DEFAULT_VERSION, "embedded")
BASE = placed(ORDINARY_POD)


@pytest.fixture(scope="module")
def api():
    control_plane = ControlPlane(VERSION)
    try:
        control_plane.start()
        yield control_plane.api
    finally:
        control_plane.stop()


@pytest.fixture(scope="module")
def schema(api):
    return schema_from_openapi(api.request("GET", "/openapi/v3/api/v1").json())


def test_the_table_dates_its_fields_as_the_server_has_them(schema):
    table = builtin_schema()
    by_then = {path for path, _ in table.walk() if max(_minors(table, path)) <= VERSION.minor}
    assert by_then == {path for path, _ in schema.walk()}


def _minors(table, path):
    owner = "Pod"
    for name in path:
        yield table.types[owner][name].since
        owner = table.types[owner][name].type


def test_every_creatable_pod_is_accepted_and_keeps_its_zeros(api, schema):
    coverage, lost = Coverage(schema), []
    # With its gate off the server drops fileKeyRef, and then refuses the variable for having no source.
    for batch in batches(s for s in field_samples(schema) if s.creatable and "fileKeyRef" not in s.path):
        pod = build_pod(schema, batch, BASE)
        stored = api.create(pod, dry_run=True)
        coverage.add(stored)
        lost += [change.path for change in diff_pods(pod, stored) if change.kind == "removed" and not change.before]
    assert lost == []
    assert len(coverage.sent) > 0.75 * len(coverage.all)


def test_the_probes_own_pods_are_valid(api):
    for words, pod in variants_of(BASE):
        assert api.create(pod, dry_run=True)["metadata"]["uid"], words


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "replace", "path": "/metadata/finalizers", "value": []},
        {"op": "remove", "path": "/metadata/finalizers"},
        {"op": "add", "path": "/metadata/finalizers/-", "value": "a.io/b"},
        {"op": "replace", "path": "/spec/containers/1", "value": {}},
        {"op": "replace", "path": "/spec/containers/-1/image", "value": "other"},
        {"op": "add", "path": "/metadata/finalizers"},
        {"op": "test", "path": "/spec/hostname", "value": None},
    ],
)
def test_patches_apply_where_the_server_applies_them(api, operation):
    def applies(patch, error):
        try:
            return bool(patch())
        except error:
            return False

    stored = api.apply(BASE)
    theirs = applies(lambda: api.patch(stored, [operation], style="json"), ApiError)
    assert applies(lambda: apply_patch(stored, [operation]), BadPatch) == theirs
