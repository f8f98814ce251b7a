"""The real helm, kept apart from the user's own kubeconfig and Helm state."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from podconform.common.documents import dump_yaml, load_yaml
from podconform.common.errors import CannotTell
from podconform.common.free_text import register_name
from podconform.common.objects import Json
from podconform.common.redaction import redact, register_helm_values, register_object
from podconform.common.timeouts import Timeout
from podconform.common.waiting import scaled
from podconform.target.model import Chart
from podconform.tools.cache import tool, tool_version
from podconform.tools.commands import run

# These would point helm at another cluster, or at another store of releases.
_AMBIENT = ("HELM_KUBE", "HELM_NAMESPACE", "HELM_DRIVER", "KUBECONFIG")
# Helm 4.2.1 to 4.2.4 say what they pulled from a registry on standard output, before the YAML or JSON.
_PULL_NOTICE = re.compile(r"\APulled: .*?(?=^---|^\{|\Z)", re.DOTALL | re.MULTILINE)


class HelmError(AssertionError):
    """Helm refused. Within a check that is the chart's failure."""


class Helm:
    def __init__(self, kubeconfig: Path, cache: Path | None = None) -> None:
        self._program = tool("helm")
        self.version = tool_version(self._program, "helm")
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith(_AMBIENT)}
        self._environment["KUBECONFIG"] = str(kubeconfig)
        self._environment.setdefault("GOGC", "400")  # it is too short-lived for collecting to pay
        if cache:
            self._environment["KUBECACHEDIR"] = str(cache)

    def install(self, name: str, namespace: str, chart: Chart) -> None:
        self._with_chart("install", name, namespace, chart, _own_timeout())

    def upgrade(self, name: str, namespace: str, chart: Chart) -> None:
        self._with_chart("upgrade", name, namespace, chart, "--reset-values", _own_timeout())

    def template(self, name: str, namespace: str, chart: Chart, *flags: str) -> list[Json]:
        return objects_in(self._with_chart("template", name, namespace, chart, *flags))

    def show(self, what: str, chart: Chart) -> Json:
        """`chart` for its Chart.yaml, or `values` for its defaults."""
        version = [f"--version={chart.version}"] if chart.version else []
        documents = load_yaml(self._run("show", what, str(chart.source), *version))
        return next((document for document in reversed(documents) if isinstance(document, dict)), {})

    def rollback(self, name: str, namespace: str) -> None:
        self._run("rollback", name, "--namespace", namespace, _own_timeout())

    def uninstall(self, name: str, namespace: str) -> None:
        self._run("uninstall", name, "--namespace", namespace, "--ignore-not-found", _own_timeout())

    def manifest(self, name: str, namespace: str) -> list[Json]:
        return objects_in(self._run("get", "manifest", name, "--namespace", namespace))

    def hooks(self, name: str, namespace: str) -> list[Json]:
        return objects_in(self._run("get", "hooks", name, "--namespace", namespace))

    def _with_chart(self, verb: str, name: str, namespace: str, chart: Chart, *flags: str) -> str:
        version = [f"--version={chart.version}"] if chart.version else []
        arguments = [verb, name, str(chart.source), "--namespace", namespace, "--values=-", *version, *flags]
        register_helm_values(chart.values)
        register_name(f"{name} {namespace} {chart.source}")
        try:
            return self._run(*arguments, stdin=dump_yaml(chart.values))
        except HelmError as error:  # it may quote the chart's own values, which are otherwise learnt as rendered
            with suppress(HelmError, CannotTell):
                register_helm_values(self.show("values", chart))
            raise HelmError(redact(str(error))) from None

    def _run(self, *arguments: str, stdin: str = "") -> str:
        done = run([self._program, *arguments], timeout=Timeout.HELM, env=self._environment, stdin=stdin, check=False)
        if done.code:
            for template in re.findall(r"(?<![\w./-])[\w./-]+/templates/[\w./-]+", done.stderr):
                register_name(template)
            said = redact(done.stderr[max(done.stderr.find("Error:"), 0) :].removeprefix("Error:"))
            raise HelmError(f"helm {arguments[0]} failed: {' '.join(said.split())[:2000] or done.complaint}")
        return _PULL_NOTICE.sub("", done.stdout)


def _own_timeout() -> str:
    """Helm's five minutes for a hook, stretched as ours are."""
    return f"--timeout={math.ceil(scaled(300))}s"


def objects_in(manifest: str) -> list[Json]:
    """A webhook may log what it was given, so their free text is masked from now on."""
    objects = [obj for document in load_yaml(manifest) if document for obj in document.get("items", [document])]
    for obj in objects:
        register_object(obj)
    return objects
