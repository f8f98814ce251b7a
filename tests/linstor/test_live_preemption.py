"""A preemptor that kube-scheduler forgets must not count against the target."""

import pytest
import yaml

from podconform.plugin.options import DEFAULT_TARGET
from support.command import podconform

pytestmark = pytest.mark.cluster

# The race cannot be forced. A satellite that returns is another change that does not wake a pod which must preempt.
CHECK = '''
import pytest
from podconform import TimedOut, merge_values, name_of
from podconform.linstor.provisioner import NODE_B, only_on
from podconform.linstor.simulator import UP_TO_DATE


def test_forgotten_pod(storage):
    """A pod that the scheduler has forgotten MUST be tried again."""
    low, high = map(storage.priority_class, (1, 2))
    storage.fill(NODE_B, low)
    storage.linstor.set_nodes({NODE_B: "OFFLINE"})
    storage.bound_claim("data", {NODE_B: UP_TO_DATE})
    urgent = merge_values(storage.pod("database", "data"), {"spec": {"priorityClassName": high}})
    pod = storage.route(only_on(urgent, NODE_B))
    for state in ("OFFLINE", "ONLINE"):
        storage.linstor.set_nodes({NODE_B: state})
        with pytest.raises(TimedOut):
            storage.node_of(name_of(pod), timeout=4)

    assert storage.node_of_preemptor(pod) == NODE_B
'''


def test_a_pod_that_the_scheduler_has_forgotten_is_woken(tmp_path):
    target = {
        "name": "no-flush",
        "extends": DEFAULT_TARGET,
        "values": {"scheduler": {"args": ["--pod-max-in-unschedulable-pods-duration=1h"]}},
        "checks": ["test_waking.py"],
    }
    (tmp_path / "target.yaml").write_text(yaml.safe_dump(target))
    (tmp_path / "test_waking.py").write_text(CHECK)

    done = podconform("run", "--provider=embedded", "--target=target.yaml", "-k", "waking", cwd=tmp_path)

    assert (done.returncode, "(1 passed" in done.stdout) == (0, True), done.stdout + done.stderr
