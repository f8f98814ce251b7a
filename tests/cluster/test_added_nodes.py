from types import SimpleNamespace

from podconform.cluster.embedded.node.nodes import Autoscaler, is_ours


def test_each_pod_that_anti_affinity_keeps_out_gets_one_node():
    nodes = []
    autoscaler = Autoscaler(SimpleNamespace(create=nodes.append, server_version=lambda: "v1.34.0"))
    crowded, picky = "1 node(s) didn't match pod anti-affinity rules", "1 node(s) didn't match Pod's node affinity"

    for uid, message in ("a", crowded), ("a", crowded), ("b", picky), ("c", crowded):
        autoscaler.on_failed_scheduling({"involvedObject": {"uid": uid}, "message": message}, gone=False)

    names = {node["metadata"]["labels"]["kubernetes.io/hostname"] for node in nodes}
    assert len(names) == len(nodes) == 2
    assert all(is_ours({"spec": {"nodeName": name}}) for name in names)
    assert not is_ours({"spec": {"nodeName": "podconform-nowhere"}})
