"""Pods with a claim, created each second through a real API server: with no webhook, the bare one, and ours."""

import base64
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure
from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.common.objects import Json
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.common.waiting import eventually
from podconform.deploy.sandbox import Sandbox
from podconform.kube.api import Api
from podconform.linstor.provisioner import DEFAULT_SCHEDULER, claim_of
from podconform.linstor.simulator import DRIVER
from tests.support.scheduler_servers import Webhook

ROUNDS, PODS, CONCURRENCY = 42, 200, 10
MODULES = {"none": None, "bare": "benchmarks.bare_webhook", "ours": "linstor_scheduler.admission"}
CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "linstor"},
    "provisioner": DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"generateName": "pod-"},
    "spec": {
        "containers": [{"name": "app", "image": "registry.example/app:1"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        # Else the default scheduler would work on the unmutated pods alone, and slow only their rounds.
        "schedulingGates": [{"name": "podconform.io/load"}],
    },
}


def measure(folder: Path) -> Iterator[Figure]:
    plane = ControlPlane(select_versions(DEFAULT_VERSION, "embedded")[0])
    with ExitStack() as running:
        running.callback(plane.stop)
        plane.start()
        plane.api.create(CLASS)
        sandboxes = {name: Sandbox(plane.api, "benchmark") for name in MODULES}
        for name, module in MODULES.items():
            sandboxes[name].create(claim_of("data", "linstor"))
            if module:
                (folder / name).mkdir()
                webhook = running.enter_context(Webhook(folder / name, plane.layout.kubeconfig, module=module))
                plane.api.create(_configuration(name, webhook.wait_until_ready(), sandboxes[name].namespace))

        def rate(name: str, pods: int) -> float:
            return _rate(plane.api, sandboxes[name].namespace, "linstor" if MODULES[name] else DEFAULT_SCHEDULER, pods)

        names = list(MODULES)
        eventually("the webhooks to be called", lambda: [rate(name, 50) for name in names])
        # Each goes first in turn, and is compared within its round, since the machine's load and etcd's size change.
        rounds = [{name: rate(name, PODS) for name in names[n % 3 :] + names[: n % 3]} for n in range(ROUNDS)]

    share = median(rates["ours"] / rates["bare"] for rates in rounds)
    ours, bare, none = (median(rates[name] for rates in rounds) for name in ("ours", "bare", "none"))
    detail = f"{share:.0%}: {ours:.0f} pods/s against {bare:.0f}, and {none:.0f} with no webhook"
    yield Figure("Pods per second lost against the bare webhook, %", 100 * (1 - share), 15, detail)


def _rate(api: Api, namespace: str, scheduler: str, count: int) -> float:
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        started = time.perf_counter()
        pods = list(pool.map(lambda _: api.create(POD, namespace), range(count)))
        seconds = time.perf_counter() - started
    missed = sum(pod["spec"]["schedulerName"] != scheduler for pod in pods)
    assert not missed, f"{missed} of {count} pods did not get the scheduler {scheduler}"
    return count / seconds


def _configuration(name: str, webhook: Webhook, namespace: str) -> Json:
    ca_bundle = base64.b64encode(webhook.ca.cert_pem.bytes()).decode()
    entry = {
        "name": f"{name}.podconform.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{webhook.port}/mutate", "caBundle": ca_bundle},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return kind | {"metadata": {"name": name}, "webhooks": [entry]}
