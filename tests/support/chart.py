"""The shipped chart and the legacy fixtures, driven by real helm."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import linstor_scheduler
import podconform_fixtures
from podconform.common.objects import dig, merge_values
from podconform.tools.cache import tool
from podconform.tools.commands import run
from podconform.tools.helm import objects_in

CHART = Path(linstor_scheduler.__file__).parent / "chart"
LEGACY = Path(podconform_fixtures.__file__).parent / "legacy-chart"
RELEASED = {version: LEGACY / f"linstor-scheduler-{version}.tgz" for version in ("0.4.0", "0.5.0")}
LAYOUTS = ["overlapping-selectors", "0.3.1"]
HELMS = ["3", "4"]
_REQUIRED = {"linstor": {"endpoint": "http://linstor.storage.svc:3370"}}


class Refused(Exception):
    pass


class Manifest(list):
    def all(self, kind, component=None):
        of_kind = [obj for obj in self if obj["kind"] == kind]
        return [obj for obj in of_kind if component in (None, component_of(obj))]

    def one(self, kind, component=None):
        (obj,) = self.all(kind, component)
        return obj

    def pod(self, component):
        return self.one("Deployment", component)["spec"]["template"]

    def container(self, name):
        pods = [obj["spec"]["template"]["spec"] for obj in self.all("Deployment")]
        (container,) = [container for pod in pods for container in pod["containers"] if container["name"] == name]
        return container

    @property
    def webhook(self):
        return self.one("MutatingWebhookConfiguration")["webhooks"][0]


@dataclass
class Release:
    name: str = "a"
    namespace: str = "storage"
    helm: str = "3"
    kubeconfig: Path = Path(os.devnull)

    def run(self, *arguments, stdin=""):
        command = [tool("helm", self.helm), *arguments, "--namespace", self.namespace]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HELM_")}
        done = run(command, env=environment | {"KUBECONFIG": str(self.kubeconfig)}, stdin=stdin, check=False)
        if done.code:
            raise Refused(done.stderr)
        return done.stdout

    def render(self, values, *flags, chart=CHART):
        return _manifest(self._with_values("template", values, ["--skip-tests", *flags], chart))

    def upgrade(self, values, *flags, chart=CHART):
        self._with_values("upgrade", values, ["--install", "--create-namespace", *flags], chart)
        return _manifest(self.run("get", "manifest", self.name))

    def hooks(self, values):
        """Those that an upgrade would run."""
        preview = json.loads(self._with_values("upgrade", values, ["--dry-run=server", "--output=json"], CHART))
        return _manifest("\n---\n".join(hook["manifest"] for hook in preview["hooks"] if hook["events"] != ["test"]))

    def _with_values(self, verb, values, flags, chart):
        stdin = json.dumps(merge_values(_REQUIRED, values))
        return self.run(verb, self.name, str(chart), "--values=-", *flags, stdin=stdin)


def render(values, *flags, chart=CHART, **release):
    return Release(**release).render(values, *flags, chart=chart)


def admission(**values):
    """Values that switch the webhook on."""
    return {"admission": {"enabled": True, **values}}


def component_of(obj):
    return dig(obj, "metadata", "labels", "app.kubernetes.io/component")


def _manifest(text):
    return Manifest(objects_in(text))
