"""The pure rules of `valid-output`."""

import pytest

from podconform.checks.valid_output.meaning import changed_variables, wider_terms
from podconform.checks.valid_output.values import STYLES, Restyler
from podconform.deploy.examples import schedulable, unschedulable
from podconform.pods.diff import diff_pods
from podconform.pods.generation.collisions import colliding_pods, pods_with_own_variables
from podconform.pods.merge import merge_pods
from podconform.pods.starting import doubtful_images, fatal_changes


def pod(container=None, annotations=None, **spec):
    app = {"name": "app", "image": "app", **(container or {})}
    return {"metadata": {"name": "a", "annotations": annotations or {}}, "spec": {"containers": [app], **spec}}


def requiring(*terms):
    expressions = [[{"key": key, "operator": "In", "values": list(values)} for key, values in t.items()] for t in terms]
    required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in expressions]}
    return pod(affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}})


@pytest.mark.parametrize(
    ("after", "is_wider"),
    [
        (requiring({"zone": "ab", "arch": "x"}), False),
        (requiring({"zone": "a"}), False),
        (requiring({"zone": "ab", "arch": "x"}, {"zone": "ab", "arch": "y"}), False),
        (requiring({"zone": "ab"}, {}), False),
        (requiring({"zone": "ab"}, {"arch": "x"}), True),
        (requiring({"zone": "abc"}), True),
        (pod(), True),
    ],
)
def test_placement_is_wider_only_with_a_term_that_lacks_the_pods_own(after, is_wider):
    assert bool(wider_terms(requiring({"zone": "ab"}), after)) == is_wider


@pytest.mark.parametrize(
    ("values", "is_changed"), [(["own", "new"], True), (["new"], True), (["new", "own"], False), (["own"] * 2, False)]
)
def test_the_last_variable_of_a_name_counts(values, is_changed):
    def setting(*values):
        return pod({"env": [{"name": "TZ", "value": value} for value in values]})

    assert bool(changed_variables(setting("own"), setting(*values))) == is_changed


DIGEST = "@sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("old", "new", "harm", "doubt"),
    [
        ("app", "Mirror.Example:5000/library/app:latest", "", ""),
        ("app:latest", "mirror.example/app", "", ""),
        ("app:latest", "app:1.2", "", ""),
        ("app:1.2", "app:1.2-fips", "", ""),
        ("a.example:5000/team/app:1", "mirror.example/a.example-5000-team-app:1", "", ""),
        ("app:1", f"app{DIGEST}", "", ""),
        ("not valid", "mirror.example/not valid", "", ""),
        ("app:1", "https://Mirror.Example/app:1", "is no valid reference", ""),
        ("a.example:5000/app", "mirror.example/a.example:5000/app", "is no valid reference", ""),
        (f"app{DIGEST}", f"app{DIGEST}:latest", "is no valid reference", ""),
        ("app:test", "app", "lacks its tag", ""),
        ("app:1", "app:2.1", "lacks its tag", ""),
        ("app:1.2", "mirror.example/cache", "lacks its tag", "lacks its name"),
        ("app:1.2", "hardened:3", "", "lacks its name"),
        (f"app:1{DIGEST}", "app:1", "lacks its digest", ""),
        (f"app:1{DIGEST}", f"app{DIGEST}", "", "lacks its tag"),
    ],
)
def test_an_image_may_move_and_be_pinned_but_not_become_another(old, new, harm, doubt):
    for holding in (lambda it: pod({"image": it}), lambda it: pod(volumes=[{"name": "a", "image": {"reference": it}}])):
        found = ["".join(rule(holding(old), holding(new))) for rule in (fatal_changes, doubtful_images)]

        assert [text.partition(", which ")[2] for text in found] == [harm, doubt]


@pytest.mark.parametrize(
    ("own", "is_fatal"), [({"runAsUser": 0}, True), ({"runAsUser": 0, "runAsNonRoot": True}, False)]
)
def test_a_sidecar_that_cannot_start_counts_only_in_a_pod_that_could(own, is_fatal):
    sidecar = {"name": "agent", "image": "agent", "securityContext": {"runAsNonRoot": True}}

    assert any(fatal_changes(pod(securityContext=own), pod(securityContext=own, initContainers=[sidecar]))) == is_fatal


def test_collisions_follow_from_the_patch():
    proxy = {"name": "proxy", "image": "proxy", "ports": [{"containerPort": 15000, "hostPort": 15000}]}
    mutated = merge_pods(pod({"volumeMounts": [{"name": "tz", "mountPath": "/tz"}]}), {"spec": {"containers": [proxy]}})

    pods = colliding_pods(pod(), diff_pods(pod(), mutated))

    own_mount = pods["with its own spec.containers[app].volumeMounts[/tz]"]["spec"]
    assert own_mount["containers"][0]["volumeMounts"] == [{"name": own_mount["volumes"][0]["name"], "mountPath": "/tz"}]
    assert pods["with its own spec.initContainers[proxy]"]["spec"]["initContainers"][0]["image"] == "app"
    assert pods["with its own port 15000"]["spec"]["containers"][0]["ports"][0]["hostPort"] == 15000


def test_a_collision_lands_in_its_container_when_the_webhook_puts_another_first():
    mutated = pod({"env": [{"name": "TZ", "value": "UTC"}]})
    mutated["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy"})

    (own,) = pods_with_own_variables(pod(), diff_pods(pod(), mutated)).values()

    assert own["spec"]["containers"][0]["env"] == [{"name": "TZ", "value": "podconform-own"}]


def test_only_the_refused_value_gets_milder_and_a_mount_follows_its_volume():
    volume = {"name": "sample-a", "secret": {"secretName": "sample-b"}}
    generated = pod({"volumeMounts": [{"name": "sample-a", "mountPath": "/sample-own"}]}, volumes=[volume])
    restyler = Restyler(STYLES["the longest"], [pod({"workingDir": "/sample-own"})])
    too_long = restyler.apply(generated)["spec"]["volumes"][0]["name"]

    assert restyler.soften(generated, f'spec.volumes[0].name: Invalid value: "{too_long}"')
    assert not restyler.soften(generated, "spec.hostPID: Forbidden")

    spec = restyler.apply(generated)["spec"]
    assert (len(spec["volumes"][0]["name"]), len(spec["volumes"][0]["secret"]["secretName"])) == (63, 253)
    assert spec["containers"][0]["volumeMounts"] == [{"name": spec["volumes"][0]["name"], "mountPath": "/sample-own"}]


@pytest.mark.parametrize(
    ("sent", "owns", "field"),
    [
        (pod(), ["/spec/nodeSelector"], "schedulingGates"),
        (pod(schedulingGates=[{"name": "own"}]), [], "schedulingGates"),
        (pod(), ["/spec/schedulingGates/-"], "nodeSelector"),
        (pod(nodeName="a"), [], "nodeSelector"),
    ],
)
def test_a_pod_is_held_by_a_field_that_the_webhook_does_not_mind(sent, owns, field):
    held = unschedulable(sent, owns)

    assert [change.field_path[1] for change in diff_pods(sent, held)] == [field]
    assert schedulable(held) == sent


def test_a_spread_constraint_and_a_sysctl_collide_by_their_keys():
    spread = {"topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway", "maxSkew": 1}
    sysctl = {"name": "net.ipv4.tcp_keepalive_time", "value": "60"}
    mutated = pod(topologySpreadConstraints=[spread], securityContext={"sysctls": [sysctl]})

    specs = [one["spec"] for one in colliding_pods(pod(), diff_pods(pod(), mutated)).values()]

    assert [spread | {"maxSkew": 2}] in [spec.get("topologySpreadConstraints") for spec in specs]
    assert {"sysctls": [sysctl | {"value": "600"}]} in [spec.get("securityContext") for spec in specs]
