"""The suite's own images where none can be built or loaded: the base image, with their Python source in the pod."""

import io
import zipfile
from pathlib import Path
from typing import Any

from podconform.core.images import Image, ImageReference
from podconform.core.objects import Json

DEFAULT_BASE_IMAGE = "python:3.13-slim"
_VOLUME, _FOLDER, _VARIABLE = "podconform-source", "/podconform-source", "PODCONFORM_SOURCE"
_START = (
    "import io, os, runpy, sys, zipfile; folder, module = sys.argv.pop(1), sys.argv.pop(1); "
    f"zipfile.ZipFile(io.BytesIO(bytes.fromhex(os.environ['{_VARIABLE}']))).extractall(folder); "
    "sys.path.insert(0, folder); runpy.run_module(module, run_name='__main__')"
)
_NOT_ROOT = {"runAsUser": 65532, "runAsGroup": 65532}  # as their Dockerfiles say


class SourceImages:
    def __init__(self, base_image: str | None) -> None:
        self._base = base_image or DEFAULT_BASE_IMAGE
        self._images: dict[str, Image] = {}

    def add(self, image: Image) -> ImageReference:
        """A name that only `adapt` understands."""
        reference = ImageReference(image.repository, "source")
        self._images[str(reference)] = image
        return reference

    def adapt(self, value: Any) -> Any:
        """An object, or any part of one, with the base image wherever it names one of these."""
        if isinstance(value, list):
            return [self.adapt(item) for item in value]
        if not isinstance(value, dict):
            return self._base if isinstance(value, str) and value in self._images else value
        return {
            key: self.adapt(item) for key, item in (self._pod_spec(value) if "containers" in value else value).items()
        }

    def _pod_spec(self, spec: Json) -> Json:
        containers = list(map(self._container, spec["containers"]))
        if containers == spec["containers"]:
            return spec
        return spec | {
            "containers": containers,
            "volumes": [*spec.get("volumes", []), {"name": _VOLUME, "emptyDir": {}}],
        }

    def _container(self, container: Json) -> Json:
        image = self._images.get(container.get("image", ""))
        if not (image and image.build and "entrypoint" in image.programs):
            return container
        _python, _flag, module, *arguments = image.programs["entrypoint"]
        source = {"name": _VARIABLE, "value": _archive(image.build.context, module).hex()}
        return container | {
            "command": ["python", "-u", "-c", _START, _FOLDER, module, *arguments],
            "env": [*container.get("env", []), source],
            "volumeMounts": [*container.get("volumeMounts", []), {"name": _VOLUME, "mountPath": _FOLDER}],
            "securityContext": _NOT_ROOT | container.get("securityContext", {}),
        }


def _archive(folder: Path, package: str) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{package.partition('.')[0]}/__init__.py", "")
        for file in sorted([*folder.glob("*.py"), *folder.glob("*.json")]):
            archive.writestr(f"{package.replace('.', '/')}/{file.name}", file.read_bytes())
    return content.getvalue()
