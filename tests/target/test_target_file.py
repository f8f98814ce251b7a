import json
import shutil
import tarfile

import pytest
import yaml
from jsonschema import Draft202012Validator

from podconform.common.errors import CannotTell
from podconform.common.versions import Feature
from podconform.target.file import load_target
from podconform.target.model import Variant
from podconform.target.validation import schema_text
from podconform_fixtures.faults.cases import TARGETS

SCHEMA = json.loads(schema_text())


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(TARGETS / "sidecar-injector", tmp_path / "project").resolve()


def extending(project, text, base="target.yaml", name="mine.yaml"):
    """`text` starts on line 3."""
    (project / name).write_text(f"name: mine\nextends: {base}\n{text}\n")
    return load_target(project / name)


def test_schema_is_valid_and_in_step_with_the_code():
    Draft202012Validator.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]["features"]["items"]["enum"]) == set(Feature)
    assert set(SCHEMA["properties"]["variants"]["properties"]) == set(Variant)


def test_reference_names_every_key_feature_and_variant(pytestconfig):
    page = (pytestconfig.rootpath / "docs/targets.md").read_text()
    assert [name for name in (*SCHEMA["properties"], *Feature, *Variant) if f"`{name}`" not in page] == []


def test_paths_are_relative_to_the_file(project):
    target = load_target(project / "target.yaml")

    assert target.chart.source == project / "chart"
    assert target.images["injector"].build.dockerfile == project / "Dockerfile"
    assert target.images["injector"].programs == {"entrypoint": ("python", str(project / "injector.py"))}


def test_an_unknown_field_of_a_pod_is_named_even_in_a_base(project):
    (project / "new.yaml").write_text("spec:\n  containers: [{name: a}]\n  quantumLinks: []")
    extending(project, "pods: {mutated: [new.yaml, spec: {hostnme: a}]}", name="base.yaml")
    in_file, inline = extending(project, "", "base.yaml").warnings

    assert "new.yaml:3: 'spec.quantumLinks' is no field" in in_file
    assert (
        "base.yaml:3: pods.mutated[1].spec.hostnme is no field of a pod that we know; did you mean hostname?" in inline
    )


def test_field_groups_are_asked_of_a_target_that_claims_nothing(project):
    assert extending(project, "features: []").features == {Feature.IMAGE_VOLUMES, Feature.NATIVE_SIDECARS}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("as_json", [False, True])
def test_reads_a_file_as_windows_saves_it(project, encoding, as_json):
    file = project / "target.yaml"
    clean, text = load_target(file), file.read_text()
    text = json.dumps(yaml.safe_load(text), indent="\t") if as_json else f"# mine\n---\n{text}---\n"
    file.write_text(text, encoding=encoding, newline="\r\n")

    assert load_target(file) == clean


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("own: [/spec/priority]", "3: own is not a known key; did you mean owns?"),
        ("schema: 2", "3: schema must be 1, not 2"),
        ("values: values.yaml", '3: values must be a map, not "values.yaml"'),
        ("features:\n- autoscaling\n- certRotation", '5: features[1] cannot be "certRotation"; did you mean cert-rot'),
        ("variants:\n  failClosed: {}", "4: variants.failClosed is not a known key; did you mean fail-closed?"),
        (
            "waivers: {upgrade/uninstal: Later.}",
            "3: waivers.upgrade/uninstal is not the id of a check; did you mean up",
        ),
        ("waivers: {upgrade: Later.}", "3: waivers.upgrade is not the id of a check"),
        ("waivers: {upgrade/uninstall: ' '}", "3: waivers.upgrade/uninstall must be the reason for the waiver"),
        ("waivers: {upgrade/uninstall: {fields: [/spec]}}", "3: waivers.upgrade/uninstall.reason is missing"),
        *(
            (f"waivers: {{upgrade/uninstall: {{reason: a, {keys}}}}}", f"3: waivers.upgrade/uninstall.{error}")
            for keys, error in {
                "field: [/spec]": "field is not a known key; did you mean fields?",
                "fields: []": "fields must not be empty",
                "fields: [spec.volumes]": "fields[0] is wrong: 'spec.volumes' is not a JSON pointer",
                "expires: 01/02/2027": "expires must be a date, as 2027-03-31",
                "expires: 20270201": "expires must be a date, as 2027-03-31",
                "expires: 2027-02-30": "expires is not a date",
            }.items()
        ),
        ("waivers: {upgrade/uninstall: }", "3: waivers.upgrade/uninstall needs a reason"),
        ("valuesFiles: [absent.yaml]", "3: valuesFiles[0] names 'absent.yaml', which cannot be opened"),
        ("owns: [spec.priority]", "3: owns[0] must be a JSON pointer"),
        ("owns: [/metadata/labels/a.io/b]", "3: owns[0] is wrong: the pointer"),
        ("owns: [/spec/initcontainers/-]", "3: owns[0] names no field of a pod; did you mean initContainers?"),
        ("pods:\n  mutated:\n  - metadata:\n      lables: {}", "6: pods.mutated[0].metadata.lables is not a field"),
        ("pods:\n  unseen: [spec: {volumes: a}]", "4: pods.unseen[0].spec.volumes must be a list"),
        ("pods: {mutated: [chart]}", "3: pods.mutated[0] names 'chart', which is not a file"),
        ("namespaceLabels: {a: true}", "3: namespaceLabels.a must be text, not true; put it in quotes"),
        ("namespaceLabels:\n  a b: c", "4: namespaceLabels.a b is not a valid name"),
        ("namespaceLabels: {a: b c}", "3: namespaceLabels.a must be a label value"),
        ("exclusions: [podLabels: {}]", "3: exclusions[0].podLabels must not be empty"),
        ("chart: .", "3: chart names ., which has no Chart.yaml"),
        ("chart: chart/Chart.yaml", "3: chart names chart/Chart.yaml, which is neither"),
        ("chart: gone", "3: chart names 'gone', which cannot be opened: No such file"),
        ("chart: package:no_such/chart", "3: chart names 'package:no_such/chart', which cannot be opened: no Python"),
        ("chartVersion: '1.0'", "3: chartVersion is for a chart that helm pulls"),
        ("images:\n  a: {repository: b}", "4: images.a needs `build`, or `repository` and `tag`"),
        ("images:\n  a: {repository: b, tag: 1.10}", "4: images.a.tag must be text, not 1.1; put it in quotes"),
        ("images:\n  a: {repository: b, tag: 'b:1'}", "4: images.a.tag must be an image tag"),
        ("images:\n  a: {build: {context: chart}}", "4: images.a.build.dockerfile names 'chart/Dockerfile'"),
        ("images: {injector: {programs: {a: [sh, injector.py]}}}", "3: images.injector.programs.a[1] must be ./inj"),
        ("values:\n  a: ${images.injector}", "4: values.a uses the unknown placeholder 'images.injector'; did you"),
        ("values:\n  a: ${tls.caBundle}", "4: values.a uses the unknown placeholder 'tls.caBundle'"),
        ("values:\n  a: ${linstor.endpoint}", "4: values.a uses the unknown placeholder 'linstor.endpoint'"),
        ("apiVersion: v1", "3: apiVersion belongs in a Kubernetes object or a Chart.yaml"),
    ],
)
def test_error_gives_the_line_and_the_key(project, text, error):
    with pytest.raises(CannotTell) as raised:
        extending(project, text)

    assert str(raised.value).startswith(f"{project / 'mine.yaml'}:{error}")


@pytest.mark.parametrize(
    ("text", "error"),
    [("", "holds 0"), ("name: a\n---\nname: b", "holds 2"), ("- a", "must be a map"), ("name: a", "chart is missing")],
)
def test_what_is_no_target_is_refused(tmp_path, text, error):
    (tmp_path / "target.yaml").write_text(text)

    with pytest.raises(CannotTell, match=error):
        load_target(tmp_path / "target.yaml")


def test_later_fields_and_other_variables_are_left_alone(project):
    text = "owns: [/spec/later]\npods: {mutated: [spec: {later: 1}]}\nvalues: {home: '${HOME}'}\n$schema: a.json"
    target = extending(project, text)

    assert (target.mutated_pods, target.chart.values["home"]) == (({"spec": {"later": 1}},), "${HOME}")


def test_pods_come_from_files(project):
    (pod,) = extending(project, "pods: {mutated: [pod.yaml]}").mutated_pods

    assert pod["metadata"]["labels"] == {"example.com/inject": "true"}


def test_manifests_lose_what_their_cluster_wrote(project):
    claim = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "b", "uid": "c"}}
    (project / "objects.json").write_text(json.dumps({"kind": "List", "items": [claim]}))
    (project / "none.yaml").write_text("# nothing\n")

    assert extending(project, "manifests: [objects.json]").manifests == (claim | {"metadata": {"name": "a"}},)
    with pytest.raises(CannotTell, match="holds no object"):
        extending(project, "manifests: [none.yaml]")


def test_chart_may_be_an_archive(project):
    with tarfile.open(project / "chart.tgz", "w:gz") as archive:
        archive.add(project / "chart", "chart")

    assert extending(project, "chart: chart.tgz").chart.source == project / "chart.tgz"


def test_extends_merges_maps_and_replaces_lists(project):
    (project / "below").mkdir()
    target = extending(project / "below", "values: {replicas: 1}\nowns: [/spec/priority]", "../target.yaml")

    assert target.chart.values == {"image": "${image.injector}", "replicas": 1}
    assert target.owns == ("/spec/priority",)
    assert target.chart.source == project / "chart"
    assert {project / "below/mine.yaml", project / "target.yaml"} <= set(target.files)


def test_extends_with_a_prebuilt_image_builds_nothing(project):
    image = extending(project, "images: {injector: {repository: registry.example/a, tag: v1}}").images["injector"]

    assert (image.tag, image.build, list(image.programs)) == ("v1", None, ["entrypoint"])


def test_extends_with_another_build_or_chart_inherits_none_of_the_old(project):
    old = "chart: oci://registry.example/a\nchartVersion: '1'\n"
    extending(project, old + "images: {injector: {build: {context: ., wheels: pod.yaml}}}", name="old.yaml")

    target = extending(project, "chart: chart\nimages: {injector: {build: {context: .}}}", "old.yaml")

    assert (target.chart.version, target.images["injector"].build.wheels) == ("", None)


def test_extends_in_a_circle_is_refused(project):
    (project / "other.yaml").write_text("name: other\nextends: mine.yaml\n")

    with pytest.raises(CannotTell, match=r"other\.yaml:2: extends leads back to this file"):
        extending(project, "", "other.yaml")


def test_pods_are_grouped_by_the_labels_of_their_namespace(tmp_path):
    (tmp_path / "target.yaml").write_text("""
name: grouped
extends: package:podconform_fixtures/targets/sidecar-injector/target.yaml
namespaceLabels: {tier: a}
pods:
  mutated:
    - {pod: {metadata: {name: first}}, namespaceLabels: {tier: b}}
    - {metadata: {name: second}}
  untouched:
    - {pod: {metadata: {name: third}}, namespaceLabels: {tier: a}}
""")

    groups = load_target(tmp_path / "target.yaml").all_triggers

    names = [[pod["metadata"]["name"] for pod in (*group.mutated, *group.untouched)] for group in groups]
    assert [group.namespace_labels for group in groups] == [{"tier": "b"}, {"tier": "a"}]
    assert names == [["first"], ["second", "third"]]
