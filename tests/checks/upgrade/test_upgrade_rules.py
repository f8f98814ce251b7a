from types import SimpleNamespace

from podconform.checks.upgrade.comparison import is_claim_of, mismatches, mounts_of, mounts_twice
from podconform.checks.upgrade.registration import departures
from podconform.deploy.discovery import is_added, is_kept, mentions, unaccounted
from podconform.deploy.release import Release
from podconform.review.hooks import Hook

BY_HELM = {"meta.helm.sh/release-name": "a"}


def obj(kind, name, owner=None, **metadata):
    owners = [{"uid": owner}] if owner else []
    identity = {"name": name, "namespace": "home", "uid": f"{kind} {name}", "ownerReferences": owners}
    return {"kind": kind, "metadata": identity | metadata}


def left(found, chart):
    return [entry["metadata"]["uid"] for entry in unaccounted(found, chart, "home")]


def pod(*mounts, container="app"):
    volume_mounts = [{"name": volume, "mountPath": path} for volume, path in mounts]
    volumes = [{"name": volume} for volume in dict(mounts)]
    spec = {"containers": [{"name": container, "volumeMounts": volume_mounts}], "volumes": volumes}
    return {"metadata": {"name": "p"}, "spec": spec}


def test_what_a_workload_owns_stays_and_goes_with_it():
    found = [obj("Pod", "p", "ReplicaSet r"), obj("ReplicaSet", "r", "Deployment d"), obj("Deployment", "d")]

    assert left(found, [{"kind": "Deployment", "metadata": {"name": "d"}}]) == []
    assert left(found, [obj("Service", "d")]) == ["Pod p", "ReplicaSet r", "Deployment d"]


def test_what_running_pods_made_is_in_use_but_what_helm_made_must_be_in_the_chart():
    chart = [obj("Service", "hook") | {"mounts": ["hook-tls", "hook-old"]}]
    in_use = [obj("Endpoints", "hook"), obj("Lease", "lock"), obj("Secret", "hook-tls")]
    stale = [obj("Endpoints", "gone"), obj("Secret", "hook-old", annotations=BY_HELM), obj("ConfigMap", "state")]

    assert left(in_use + stale, chart) == ["Endpoints gone", "Secret hook-old", "ConfigMap state"]


def test_the_same_name_in_another_namespace_is_left_over():
    assert left([obj("RoleBinding", "a", namespace="kube-system")], [obj("RoleBinding", "a")]) == ["RoleBinding a"]


def test_a_role_is_new_by_its_uid_and_never_by_its_age():
    role = obj("ClusterRole", "a", creationTimestamp="2000-01-01T00:00:00Z")

    assert is_added(role, {"ClusterRole b"})
    assert not is_added(role, {"ClusterRole a"})
    assert not is_added(obj("APIService", "a", labels={"kube-aggregator.kubernetes.io/automanaged": "true"}), set())


def test_a_namespace_is_not_mentioned_by_one_with_a_longer_number():
    assert mentions(obj("ClusterRole", "hook.run-2"), "run-2")
    assert not mentions(obj("ClusterRole", "hook.run-21"), "run-2")


def test_keep_is_read_as_helm_reads_it():
    assert is_kept(obj("Secret", "a", annotations={"helm.sh/resource-policy": " Keep"}))
    assert not is_kept(obj("Secret", "a", annotations=BY_HELM))


def test_the_token_is_the_same_mount_in_every_pod_and_must_stay():
    before = mounts_of([pod(("kube-api-access-abcde", "/token"))])

    assert list(mismatches([pod(("kube-api-access-fghij", "/token"))], before, set())) == []
    assert "p lacks the mount of kube-api-access-* at /token in container app" in mismatches([pod()], before, set())
    assert list(mismatches([pod(container="other")], before, set())) == []


def test_a_volume_that_outlives_its_mounts_is_stale():
    now = pod()
    now["spec"]["volumes"] = [{"name": "old"}]

    assert list(mismatches([now], set(), mounts_of([pod(("old", "/old"))]))) == ["p still has the volume old"]


def test_mounts_merged_by_name_are_not_two_paths():
    assert mounts_twice(mounts_of([{"spec": {"template": pod(("a", "/one"), ("a", "/two"))}}]))
    assert not mounts_twice(mounts_of([pod(("a", "/two"), ("b", "/one"))]))


def test_a_registration_may_differ_only_in_its_order():
    fresh = {"a": {"rules": [{"resources": ["pods", "jobs"]}], "timeoutSeconds": 5}, "b": {}}

    assert (
        list(departures(fresh, fresh | {"a": {"timeoutSeconds": 5, "rules": [{"resources": ["jobs", "pods"]}]}})) == []
    )
    assert list(departures(fresh, {"a": fresh["a"] | {"timeoutSeconds": 9}, "c": {}})) == [
        "a has the timeoutSeconds 9, and not 5",
        "b is missing",
        "c is left over",
    ]


def test_a_registration_may_call_the_same_port_of_the_pods_by_another_of_the_service():
    ports = [{"port": port, "targetPort": to} for port, to in {443: "https", 8443: "https", 80: "health"}.items()]
    release = Release(SimpleNamespace(find=lambda *_: {"spec": {"ports": ports}}), None, "a", "home", None, {})

    def calling(port):
        entry = {"name": "a.example", "clientConfig": {"service": {"name": "a", "namespace": "home", "port": port}}}
        release.hooks = lambda: [Hook("a", entry)]
        return release.registration()

    assert list(departures(calling(443), calling(8443))) == []
    assert '"port": "health"' in next(departures(calling(443), calling(80)))


def test_only_the_claims_of_the_charts_stateful_sets_may_stay():
    spec = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    chart = [{"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}]

    def stays(kind, name):
        return is_claim_of({"kind": kind, "metadata": {"name": name}}, chart)

    assert stays("PersistentVolumeClaim", "data-db-0")
    assert not stays("PersistentVolumeClaim", "data-db-cache")
    assert not stays("Secret", "data-db-0")
