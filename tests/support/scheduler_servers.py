"""The scheduler's servers as real processes on loopback, and the simulator in a thread."""

import base64
import contextlib
import json
import os
import ssl
import subprocess
import sys

import jsonpatch
import trustme
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from podconform.common.waiting import eventually, expect
from podconform_fixtures.linstor_simulator.server import Simulator

from .loopback import free_port, running
from .storage_objects import review


def until(condition):
    eventually("the server", lambda: expect(condition(), "the condition is still false"), timeout=60)


def server_tls(ca, name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert(name).configure_cert(context)
    return context


def clean_environment(**variables):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("KUBE", "LS_"))}
    return inherited | {key: str(value) for key, value in variables.items()}


@contextlib.contextmanager
def simulator(tls=None, **options):
    server = Simulator("127.0.0.1", 0, tls=tls, **options)
    with running(server) as port:
        server.port = port
        server.address = f"127.0.0.1:{port}"
        yield server


class Server:
    scheme = "http"

    def __init__(self, folder, module, flags, environment, tls=None):
        self.port, self.health_port = free_port(), free_port()
        self.http = urllib3.PoolManager(retries=False, timeout=30, ssl_context=tls, maxsize=50)
        self._log = folder / f"{module}.log"
        listeners = [f"--listen=127.0.0.1:{self.port}", f"--health-listen=127.0.0.1:{self.health_port}"]
        with self._log.open("w") as log:
            command = [sys.executable, "-m", module, *listeners, *flags]
            self.process = subprocess.Popen(command, env=clean_environment(**environment), stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.http.clear()

    @property
    def log(self):
        return self._log.read_text()

    def wait_until_ready(self):
        until(lambda: self.probe("/readyz") == 200)
        return self

    def probe(self, path):
        if self.process.poll() is not None:
            raise ChildProcessError(self.log)
        try:
            return self._health(path).status
        except urllib3.exceptions.HTTPError:
            return None

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self._health("/metrics").data.decode())
        samples = (it for family in families for it in family.samples if it.name == f"linstor_scheduler_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def request(self, method, path, **details):
        return self.http.request(method, f"{self.scheme}://127.0.0.1:{self.port}{path}", **details)

    def post(self, path, document):
        response = self.request("POST", path, json=document)
        assert response.status == 200, response.data
        return response.json()

    def _health(self, path):
        return self.http.request("GET", f"http://127.0.0.1:{self.health_port}{path}")


class Webhook(Server):
    scheme = "https"

    def __init__(self, folder, kubeconfig, *flags, module="linstor_scheduler.admission"):
        self.ca = trustme.CA()
        self.certificate_file, self.key_file = folder / "tls.crt", folder / "tls.key"
        self.install(self.ca.issue_cert("127.0.0.1"))
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.ca.configure_trust(self.tls)
        flags = ["-tls-cert-file", self.certificate_file, f"-tls-key-file={self.key_file}", *flags]
        super().__init__(folder, module, flags, {"KUBECONFIG": kubeconfig}, self.tls)

    def install(self, leaf):
        leaf.cert_chain_pems[0].write_to_path(self.certificate_file)
        leaf.private_key_pem.write_to_path(self.key_file)

    def review(self, pod, path="/mutate", **request):
        """The response to a review, with its patch decoded. No pod may ever be denied."""
        sent = review(pod, **request)
        response = self.post(path, sent)["response"]
        assert response["allowed"] is True
        assert response["uid"] == sent["request"]["uid"]
        assert response.get("patchType") == ("JSONPatch" if "patch" in response else None)
        return {"warnings": []} | response | {"patch": json.loads(base64.b64decode(response.get("patch", "W10=")))}

    def routes(self, pod):
        patch = self.review(pod)["patch"]
        if patch:
            assert jsonpatch.apply_patch(pod, patch) == pod | {"spec": pod["spec"] | {"schedulerName": "linstor"}}
        return bool(patch)


class Extender(Server):
    def __init__(self, folder, kubeconfig, *flags, **environment):
        super().__init__(folder, "linstor_scheduler.extender", flags, {"KUBECONFIG": kubeconfig} | environment)

    def kept(self, pod, names):
        return self.post("/filter", {"Pod": pod, "Nodes": None, "NodeNames": names})["NodeNames"]

    def scores(self, pod, names):
        return {it["Host"]: it["Score"] for it in self.post("/prioritize", {"Pod": pod, "NodeNames": names})}
