import pytest

from podconform.pods.workloads import scheduler_alone

EXTENDER = {"name": "extender", "image": "registry.example/extender:1", "ports": [{"containerPort": 8099}]}


def workload(*containers):
    return {"spec": {"template": {"spec": {"containers": list(containers)}}}}


@pytest.mark.parametrize(
    "scheduler",
    [
        {"image": "registry.example:5000/kube-scheduler:v1.34.3"},
        {"image": "registry.example/kube-scheduler@sha256:00"},
        {"image": "registry.example/hyperkube:1", "command": ["/usr/local/bin/kube-scheduler"]},
    ],
)
def test_only_the_scheduler_stays_and_it_keeps_the_ports(scheduler):
    assert scheduler_alone(workload(EXTENDER, scheduler)) == [scheduler | {"ports": EXTENDER["ports"]}]


def test_a_workload_with_no_scheduler_has_nothing_to_keep():
    assert scheduler_alone(workload(EXTENDER)) == []
