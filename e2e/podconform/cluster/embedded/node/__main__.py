"""The nodes' watches, and a thread for each pod that is bound to one.

The provider starts it in the control plane's folder, as `node SERVER TIMEOUT_SCALE [BWRAP]`.
"""

import ipaddress
import itertools
import json
import resource
import sys
from pathlib import Path

from podconform.cluster.embedded.layout import POD_RANGE, Layout
from podconform.cluster.embedded.node.informer import Informer, in_background
from podconform.cluster.embedded.node.network import Network
from podconform.cluster.embedded.node.nodes import Autoscaler, is_ours
from podconform.cluster.embedded.node.pod import Pod
from podconform.cluster.embedded.node.sandbox import Host
from podconform.common.objects import Json
from podconform.common.waiting import set_timeout_scale
from podconform.kube.api import Api

# Each connection to a webhook takes two descriptors, and a desktop's soft limit is 1,024.
_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)


class Agent:
    def __init__(self, layout: Layout, server: str, bwrap: str | None = None) -> None:
        api = Api(layout.kubeconfig)
        sources = {
            "Secret": Informer(api, "Secret", self._on_source, fields="type!=helm.sh/release.v1"),
            "ConfigMap": Informer(api, "ConfigMap", self._on_source),
        }
        services, slices = Informer(api, "Service", self._on_service), Informer(api, "EndpointSlice")
        self._bound = Informer(api, "Pod", self._on_pod, fields="spec.nodeName!=")
        events = Informer(api, "Event", Autoscaler(api).on_failed_scheduling, fields="reason=FailedScheduling")
        self._informers = [*sources.values(), services, slices, self._bound, events]
        self._host = Host(api, server, layout, Network(services, slices), sources, bwrap)
        self._addresses = itertools.cycle(ipaddress.IPv4Network(POD_RANGE).hosts())
        self._pods: dict[str, Pod] = {}

    def run(self) -> None:
        for informer in self._informers:
            in_background(informer.follow)
        self._host.network.serve_egress()

    def _on_pod(self, pod: Json, gone: bool) -> None:
        uid = pod["metadata"]["uid"]
        if uid in self._pods:
            (self._pods.pop(uid) if gone else self._pods[uid]).update(pod, gone)
        elif not gone and is_ours(pod):
            programs = json.loads(self._host.layout.programs.read_bytes())
            self._pods[uid] = Pod(self._host, pod, programs, str(next(self._addresses)))
            in_background(self._pods[uid].run)

    def _on_service(self, _service: Json, _gone: bool) -> None:
        for running in self._pods.copy().values():
            running.wake()  # for its /etc/hosts

    def _on_source(self, source: Json, _gone: bool) -> None:
        for pod in self._bound.within(source["metadata"]["namespace"]):
            if running := self._pods.get(pod["metadata"]["uid"]):
                running.wake()


resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
set_timeout_scale(float(sys.argv[2]))
Agent(Layout(Path.cwd()), sys.argv[1], *sys.argv[3:]).run()
