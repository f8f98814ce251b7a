"""The objects of a chart, a Kustomize folder or files, with no cluster."""

import os
from collections.abc import Sequence
from pathlib import Path

from podconform.cluster.commands import run
from podconform.cluster.helm import Helm, HelmError, objects_in
from podconform.cluster.tools import tool
from podconform.core.documents import dump_yaml
from podconform.core.errors import CannotTell
from podconform.core.manifests import read_objects
from podconform.core.objects import Json
from podconform.core.redaction import redact
from podconform.core.target.model import Chart, Source
from podconform.core.versions import DEFAULT_VERSION


def render(source: Source, name: str = "release", namespace: str = "default") -> list[Json]:
    """Every object, with a chart's CRDs and hooks but not its tests. Only a chart uses `name` and `namespace`."""
    if isinstance(source, Chart):
        flags = "--include-crds", "--skip-tests", f"--kube-version={DEFAULT_VERSION}.0"
        try:
            return Helm(Path(os.devnull)).template(name, namespace, source, *flags)
        except HelmError as error:
            raise CannotTell(str(error)) from None
    if source.kustomize:
        return _kustomize(source.kustomize)
    return [obj for file in source.files for obj in read_objects(file, repeated_keys=True)]


def pack(objects: Sequence[Json], folder: Path) -> Chart:
    """A chart, in this empty folder, that renders just these objects. They are files, so `{{` in them stays text."""
    (folder / "Chart.yaml").write_text(dump_yaml({"apiVersion": "v2", "name": "manifests", "version": "0.0.0"}))
    (folder / "objects.yaml").write_text("---\n".join(map(dump_yaml, objects)))
    (folder / "templates").mkdir()
    (folder / "templates/objects.yaml").write_text('{{ .Files.Get "objects.yaml" }}')
    return Chart(folder, {})


def _kustomize(folder: Path) -> list[Json]:
    # Projects' Makefiles often lift the restriction, and a target file may name any file anyway.
    command: list[str | Path] = [tool("kubectl"), "kustomize", "--load-restrictor=LoadRestrictionsNone", folder]
    done = run(command, env=os.environ | {"KUBECONFIG": os.devnull}, check=False)
    if done.code:
        said = " ".join(line for line in done.stderr.splitlines() if not line.startswith("# Warning"))
        raise CannotTell(f"kubectl kustomize {folder} failed: {redact(said.strip().removeprefix('error: '))[:2000]}")
    return objects_in(done.stdout)
