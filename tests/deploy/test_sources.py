"""Targets with no chart, prerequisites, and what a source's objects say about its namespace."""

import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest

from podconform import Trait
from podconform.common.documents import dump_yaml
from podconform.common.errors import CannotTell, Unsupported
from podconform.common.objects import title_of
from podconform.deploy.discovery import is_new
from podconform.deploy.installer import Installer
from podconform.deploy.post_renderer import post_render
from podconform.deploy.sources import as_applied, home_of, images_in, pack, render, set_images
from podconform.plugin.plan import make_plan
from podconform.reporting.identity import identify
from podconform.review.hooks import review_version
from podconform.target.file import load_target
from podconform.target.model import Chart, ImageReference, PlainSource
from podconform_fixtures.faults.cases import TARGETS
from support.plans import run_options

CHART = TARGETS / "sidecar-injector/chart"


@pytest.fixture
def project(tmp_path):
    shutil.copytree(TARGETS.parent / "webhooks", tmp_path / "webhooks")
    return shutil.copytree(TARGETS / "no-chart", tmp_path / "targets/project").resolve()


def extending(project, text, base="files.yaml"):
    (project / "mine.yaml").write_text(f"name: mine\nextends: {base}\n{text}\n")
    return load_target(project / "mine.yaml")


def obj(kind, name="a", namespace=None, **rest):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}


def test_a_folder_stands_for_its_manifests_and_each_counts_once(project):
    (project / "manifests/README.md").write_text("# Not a manifest")

    target = extending(project, "files: [manifests/webhook.yaml, manifests]")

    assert [file.name for file in target.source.files] == ["webhook.yaml", "server.yaml"]
    with pytest.raises(Unsupported, match="only a chart can meet this, and the target is plain files"):
        replace(make_plan(run_options(provider="embedded")), target=target).ensure_met([Trait.CHART], None)


def test_a_new_source_drops_what_only_the_base_s_could_use(project):
    plain = extending(project, "kustomize: overlay", base=TARGETS / "fixture-webhook.yaml")
    chart = extending(project, f"chart: {CHART}")

    assert (plain.source, plain.chart.values, plain.variants) == (PlainSource(project / "overlay"), {}, {})
    assert (chart.source, chart.plain) == (Chart(CHART, {}), None)


def test_a_prerequisite_s_path_shows_what_it_is(project):
    entries = (
        f"[monitors.yaml, overlay, {CHART}, {{name: b, chart: 'oci://r.example/b', chartVersion: '1', namespace: c}}]"
    )

    first = extending(project, f"prerequisites: {entries}").prerequisites

    assert [entry.source for entry in first] == [
        PlainSource(files=(project / "monitors.yaml",)),
        PlainSource(project / "overlay"),
        Chart(CHART, {}),
        Chart("oci://r.example/b", {}, "1"),
    ]
    assert (first[0].name, first[3].name, first[3].namespace) == ("prerequisite-1", "b", "c")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("kustomize: overlay\nfiles: [manifests]", "mine.yaml:4: files cannot stand beside `kustomize`"),
        ("kustomize: manifests", "not a folder with a kustomization.yaml"),
        ("chart: overlay", "name a Kustomize folder under `kustomize`"),
        ("files: [overlay]", "belongs under `kustomize`"),
        ("files: [overlay/kustomization.yaml]", "name its folder under `kustomize`"),
        ("files: [files.yaml]", "files.yaml:3: an object needs apiVersion"),
        ("files: [absent.yaml]", r"files\[0\] names 'absent.yaml', which cannot be opened"),
        ("files: [..]", "holds no object"),
        ("files: []", "files must not be empty"),
        ("values: {a: 1}", "values is only for a `chart`"),
        ("variants: {disabled: {}}", "variants.disabled is only for a `chart`"),
        ("namespace: Kube_System", "namespace must be at most 63"),
        ("prerequisites: [{name: a}]", r"prerequisites\[0\].chart is missing"),
        ("prerequisites: [absent]", r"prerequisites\[0\] names 'absent'"),
        ("prerequisites: [{files: [monitors.yaml], values: {a: 1}}]", "values is only for a `chart`"),
    ],
)
def test_a_mistake_is_named(project, text, error):
    with pytest.raises(CannotTell, match=error):
        extending(project, text)


@pytest.mark.parametrize("metadata", [{"namespace": 1}, {"annotations": ["a"]}])
def test_metadata_of_the_wrong_shape_is_named(project, metadata):
    (project / "bad.yaml").write_text(dump_yaml(obj("Secret") | {"metadata": {"name": "a", **metadata}}))

    with pytest.raises(CannotTell, match=rf"bad.yaml:1: metadata.{min(metadata)} must be"):
        extending(project, "files: [bad.yaml]")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them_render_like_clean_ones(project, encoding):
    source = load_target(project / "files.yaml").source
    clean = render(source)
    for file in source.files:
        file.write_text(f"---\n# empty\n---\n{file.read_text()}---\n", encoding=encoding, newline="\r\n")

    assert render(source) == clean


@pytest.mark.slow
def test_kustomize_is_rendered_and_its_bases_count_in_the_digest(project):
    target = load_target(project / "kustomize.yaml")
    before = identify(target)

    assert home_of(render(target.source)) == "injector-system"
    (project / "overlay/operator.yaml").write_text(dump_yaml(obj("ConfigMap")))
    assert identify(target) != before
    (project / "overlay/operator.yaml").unlink()
    with pytest.raises(CannotTell, match=r"kubectl kustomize .* failed: .*operator\.yaml"):
        render(target.source)


@pytest.mark.slow
def test_packed_objects_come_out_of_helm_as_they_went_in(tmp_path):
    objects = [obj("ConfigMap", data={"template": "{{ .Values.a }}\n---\nb: é", "number": "0755"}), obj("Service")]

    assert render(pack(objects, tmp_path)) == objects


CALLS_A = obj("MutatingWebhookConfiguration", webhooks=[{"clientConfig": {"service": {"namespace": "a"}}}])
BINDS_C = obj("ClusterRoleBinding", subjects=[{"kind": "ServiceAccount", "name": "own", "namespace": "c"}])


@pytest.mark.parametrize(
    ("objects", "home"),
    [
        ([obj("Deployment", namespace="b"), CALLS_A], "a"),
        ([obj("Role", namespace="kube-system"), obj("Deployment", namespace="b")], "b"),
        ([obj("Deployment"), obj("ServiceAccount", "own"), BINDS_C], "c"),
        ([obj("Deployment"), BINDS_C, obj("Role", namespace="kube-system")], None),
    ],
)
def test_the_namespace_that_a_source_fixes(objects, home):
    assert home_of(objects) == home


def test_objects_are_taken_as_kubectl_takes_them():
    hook = obj("Job") | {"metadata": {"name": "a", "annotations": {"helm.sh/hook": "pre-install", "b": "c"}}}

    secret, job = as_applied([obj("Secret", data={}), hook, obj("Secret", data={"a": ""})])

    assert (secret["data"], job["metadata"]["annotations"]) == ({"a": ""}, {"b": "c"})


def test_images_are_replaced_by_name_and_a_loaded_one_is_not_pulled():
    containers = [{"image": image, "imagePullPolicy": "Always"} for image in ("IMAGE", "r:5000/a:1", "r:5000/ab:1")]
    job = obj("Job", spec={"template": {"spec": {"initContainers": containers[:1], "containers": containers[1:]}}})
    built = ImageReference("built", "2")

    set_images([job], {"IMAGE": built, "r:5000/a": ImageReference("pulled", "3")}, [built])

    found = [tuple(container.values()) for container in containers]
    assert found == [("built:2", "IfNotPresent"), ("pulled:3", "Always"), ("r:5000/ab:1", "Always")]


def installer_for(target):
    known = {"image.injector.repository": "built", "image.injector.tag": "1"}
    return Installer(Mock(target=target, known=known, is_disposable=True, run_id="0a1b2c3d"), Mock(), Mock(), target)


@pytest.mark.parametrize("written", ["IMAGE", "injector:latest", "${image.injector}"])
def test_an_entry_of_images_reaches_its_containers(project, written):
    server = project / "manifests/server.yaml"
    server.write_text(server.read_text().replace("IMAGE", written))

    assert images_in(installer_for(load_target(project / "files.yaml")).objects) == {"built:1"}


def test_a_build_that_nothing_would_run_is_refused(project):
    installer = installer_for(extending(project, "images: {injector: {replaces: slip}}"))

    with pytest.raises(CannotTell, match=r"which has IMAGE; .*`replaces`"):
        _ = installer.objects


def test_in_a_shared_cluster_only_the_release_s_own_fixed_namespace_is_written_to():
    manifest = "---\n".join(dump_yaml(obj("Secret", name, name)) for name in ("fixed", "theirs"))

    assert ['"fixed"' in (out := post_render(manifest, "0a1b2c3d", "fixed")), "theirs" in out] == [True, False]


def test_in_a_shared_namespace_only_what_came_with_the_release_is_new():
    def found(kind, name, manager, owner=None):
        owners = [{"uid": owner}] if owner else []
        metadata = {"name": name, "uid": name, "managedFields": [{"manager": manager}], "ownerReferences": owners}
        return {"kind": kind, "metadata": metadata}

    objects = [
        found("DaemonSet", "old", "kubeadm"),
        found("Pod", "of-old", "kube-controller-manager", owner="old"),
        found("Lease", "of-kubernetes", "kube-apiserver"),
        found("Lease", "of-the-webhook", "manager"),
        found("PersistentVolumeClaim", "of-its-stateful-set", "kube-controller-manager"),
    ]

    new = [title_of(each) for each in objects if is_new(each, {"old"})]
    assert new == ["Lease of-the-webhook", "PersistentVolumeClaim of-its-stateful-set"]


def test_a_webhook_is_sent_the_first_review_version_that_kubernetes_knows():
    assert review_version({"admissionReviewVersions": ["v2", "v1beta1", "v1"]}) == "v1beta1"
