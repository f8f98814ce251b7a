"""The schema's table, and the pods generated from a schema."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.client import models

from podconform.checks.probe.variants import ORDINARY_POD
from podconform.common.errors import CannotTell
from podconform.engine.fields import Coverage
from podconform.pods.diff import diff_pods
from podconform.pods.generation.bisection import bisect, shortest_paths
from podconform.pods.generation.pods import batches, build_pod
from podconform.pods.generation.samples import INVENTED_FIELD, field_samples, invented_samples
from podconform.pods.schema import SERVER_METADATA, builtin_schema, schema_from_openapi

SCHEMA = builtin_schema()
SAMPLES = field_samples(SCHEMA)
PODS = [build_pod(SCHEMA, batch, ORDINARY_POD) for batch in batches(SAMPLES)]


def values_at(value, path):
    if isinstance(value, list) and path:
        return [found for item in value for found in values_at(item, path)]
    if not path:
        return [value]
    return values_at(value[path[0]], path[1:]) if path[0] in value else []


def test_the_table_has_the_paths_of_the_official_client():
    def paths(model, at):
        for attribute, name in model.attribute_map.items():
            if (at, name) != ((), "status") and not (at[-1:] == ("metadata",) and name in SERVER_METADATA):
                yield (*at, name)
                if child := re.search(r"\w*V1\w+", model.openapi_types[attribute]):
                    yield from paths(getattr(models, child[0]), (*at, name))

    assert {path for path, _ in SCHEMA.walk()} == set(paths(models.V1Pod, ()))


def test_every_path_is_sent_with_a_value_of_its_type():
    coverage = Coverage(SCHEMA)
    for pod in PODS:
        assert list(SCHEMA.mismatches(pod)) == []
        coverage.add(pod)
    assert coverage.missing == []


def test_coverage_counts_what_a_pod_holds():
    coverage = Coverage(SCHEMA)
    coverage.add({"spec": {"containers": [{"name": "a", "unknown": 1}], "volumes": None}})
    assert str(coverage) == f"3 of {len(coverage.all)} field paths (0%)"
    assert "spec.volumes" in coverage.missing
    assert "spec.volumes.name" not in coverage.missing


def test_no_sample_is_overwritten_by_another_in_its_pod():
    for batch in batches(SAMPLES):
        pod = build_pod(SCHEMA, batch, {"spec": {"containers": [{"name": "app"}]}})
        for sample in batch:
            if sample.path != ("spec", "volumes", "name"):
                assert sample.settings[sample.path] in values_at(pod, sample.path), str(sample)


@pytest.mark.parametrize(
    ("path", "zero"),
    [
        ("spec.automountServiceAccountToken", False),
        ("spec.containers.securityContext.runAsUser", 0),
        ("spec.volumes.emptyDir", {}),
        ("spec.volumes.ephemeral.volumeClaimTemplate.spec.storageClassName", ""),
    ],
)
def test_zeros_are_sent(path, zero):
    assert any(zero in values_at(pod, path.split(".")) for pod in PODS)


def test_each_volume_has_one_source():
    assert {len(volume) for pod in PODS for volume in pod["spec"]["volumes"]} == {2}


def test_every_object_gets_an_invented_field():
    pods = [build_pod(SCHEMA, batch, ORDINARY_POD) for batch in batches(invented_samples(SCHEMA))]
    for path in [(), *(path for path, field in SCHEMA.walk() if field.type in SCHEMA.types)]:
        assert any(values_at(pod, (*path, INVENTED_FIELD)) for pod in pods), path


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.sampled_from(batches(SAMPLES)), st.slices(60))
def test_any_part_of_a_batch_removes_nothing_from_the_base(batch, part):
    assert {change.kind for change in diff_pods(ORDINARY_POD, build_pod(SCHEMA, batch[part], ORDINARY_POD))} <= {
        "added"
    }


def test_fields_that_no_hint_knows_are_generated():
    def to(name):
        return {"allOf": [{"$ref": f"#/components/schemas/io.k8s.api.core.v1.{name}"}]}

    def holding(**properties):
        return {"type": "object", "properties": properties}

    novel = holding(
        on={"type": "boolean"},
        image={"type": "integer"},
        mode={"type": "string", "enum": ["Fast"]},
        sizes={"type": "object", "additionalProperties": to("Quantity")},
        byName={"type": "object", "additionalProperties": holding(weight={"type": "number"})},
        parts={"type": "array", "items": to("Novel")},
        marker=holding(),
    )
    types = {
        "Pod": holding(spec=to("PodSpec"), status=holding()),
        "PodSpec": holding(novel=to("Novel")),
        "Novel": novel,
    }
    schema = schema_from_openapi({"components": {"schemas": {f"io.k8s.api.core.v1.{k}": v for k, v in types.items()}}})
    pods = [build_pod(schema, batch, ORDINARY_POD) for batch in batches(field_samples(schema))]

    assert set().union(*map(schema.paths_in, pods)) == {path for path, _ in schema.walk()}
    assert [pod["spec"]["novel"]["on"] for pod in pods] == [True, False]
    assert (pods[0]["spec"]["novel"]["mode"], pods[0]["spec"]["novel"]["image"]) == ("Fast", 7)


def test_a_document_without_a_pod():
    with pytest.raises(CannotTell, match="does not describe a Pod"):
        schema_from_openapi({})


def test_narrowing_names_exact_paths_and_whole_parents():
    def fails(samples):
        return any(str(sample) == "spec.hostname" or "spec.dnsConfig." in str(sample) for sample in samples)

    groups = bisect(SAMPLES, fails, attempts=200)
    assert {len(group) for group in groups} == {1}
    assert shortest_paths([group[0] for group in groups], SAMPLES) == ["spec.dnsConfig", "spec.hostname"]


def test_narrowing_keeps_fields_that_fail_only_together():
    assert bisect(SAMPLES[:8], lambda part: {SAMPLES[0], SAMPLES[1]} <= set(part), 99) == [SAMPLES[:2]]


def test_narrowing_stops_when_the_attempts_run_out_and_forgets_nothing():
    tried = []
    groups = bisect(SAMPLES, lambda part: not tried.append(part), attempts=10)
    assert len(tried) == 10
    assert sum(map(len, groups)) == len(SAMPLES)
