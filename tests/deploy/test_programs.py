"""Which images need a local program, and which are left out."""

from dataclasses import replace

import pytest

from podconform.cluster.embedded.node.projection import Projection
from podconform.common.errors import CannotTell
from podconform.deploy.examples import FIXTURES
from podconform.deploy.installer import expect_programs
from podconform.deploy.programs import lacking, left_out
from podconform.target.file import load_target
from podconform.target.model import Image

TARGET = load_target(FIXTURES / "targets/no-chart/files.yaml")
WITH_HOOK = replace(TARGET, images={"hook": Image("hook", "1", programs={"entrypoint": ("hook",)})})
RULES = [{"operations": ["CREATE"], "apiGroups": [""], "resources": ["pods"]}]
CALLED = [
    {"kind": "Service", "metadata": {"name": "hook"}, "spec": {"selector": {"app": "hook"}}},
    {
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "hook"},
        "webhooks": [{"rules": RULES, "clientConfig": {"service": {"name": "hook"}}}],
    },
]


def workload(name, *images, kind="Deployment"):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"image": image} for image in images]}}
    hook = {"annotations": {"helm.sh/hook": "pre-install"}} if kind == "Job" else {}
    return {"kind": kind, "metadata": {"name": name} | hook, "spec": {"template": template}}


def test_only_the_pods_that_the_api_server_calls_need_programs():
    objects = [*CALLED, workload("hook", "hook:1", "proxy:1", "log:1"), workload("ui", "ui:1", "proxy:1")]

    assert left_out(objects, WITH_HOOK) == objects[-1:]
    assert [line.partition(".")[0] for line in lacking(objects, WITH_HOOK)] == [
        "Deployment hook has the image proxy:1",
        "Deployment hook has the image log:1",
    ]


def test_nothing_is_left_out_if_any_pod_may_register_the_webhook():
    assert not left_out([workload("hook", "hook:1"), workload("init", "init:1", kind="Job")], WITH_HOOK)


def test_nor_if_it_may_register_another_or_the_webhooks_pod_is_unknown():
    binding = {"kind": "ClusterRoleBinding", "roleRef": {"name": "cluster-admin"}, "subjects": [{"name": "default"}]}

    assert not left_out([*CALLED, workload("hook", "hook:1"), workload("second", "second:1"), binding], WITH_HOOK)
    assert not left_out([CALLED[1], workload("hook", "other:1")], WITH_HOOK)


def test_a_cron_job_needs_no_program():
    job = workload("hook", "kubectl:1")
    cron = {"kind": "CronJob", "metadata": {"name": "a", "labels": {"app": "hook"}}, "spec": {"jobTemplate": job}}

    assert not list(lacking([*CALLED, workload("hook", "hook:1"), cron], WITH_HOOK))


def test_a_prerequisite_needs_its_servers_and_not_its_jobs():
    objects = [workload("operator", "operator:1"), workload("check", "check:1", kind="Job")]

    assert left_out(objects, WITH_HOOK, is_prerequisite=True) == objects[-1:]


def test_missing_programs_are_named_with_no_cluster():
    expect_programs(TARGET)

    with pytest.raises(CannotTell, match=r"Name its local command under `images\.\S+\.programs`"):
        expect_programs(replace(TARGET, images={n: replace(image, programs={}) for n, image in TARGET.images.items()}))


def test_a_variable_can_hold_a_containers_resources():
    def variable(resource, **more):
        return {"name": resource, "valueFrom": {"resourceFieldRef": {"resource": resource, "divisor": "0"} | more}}

    env = [variable("limits.cpu"), variable("limits.memory", divisor="1Mi"), variable("requests.cpu")]
    container = {"name": "a", "env": env, "resources": {"limits": {"cpu": "1500m", "memory": "1Gi"}}}

    variables = Projection({"spec": {"containers": [container]}}, None, None).environment(container)

    assert variables == {"limits.cpu": "2", "limits.memory": "1024", "requests.cpu": "0"}
