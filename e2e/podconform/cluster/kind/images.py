"""Getting images into the engine: built, pulled or already there."""

import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from podconform.cluster.base import ClusterOptions
from podconform.cluster.kind.engine import Engine
from podconform.cluster.kind.wheels import interpreter_of, staged_wheels
from podconform.core.errors import CannotTell
from podconform.core.images import Build, Image, ImageReference
from podconform.core.objects import dig


@dataclass(frozen=True)
class Prepared:
    reference: ImageReference  # as pods name it
    in_engine: bool  # if not, the nodes pull it
    built: bool

    def must_load(self, on_node: list[str]) -> bool:
        """Only a built image's tag stands for its content: a prebuilt one may have changed under the same tag."""
        there = any(f"/{name}".endswith(f"/{self.reference}") for name in on_node)
        return self.in_engine and not (self.built and there)


def prepare(engine: Engine, image: Image, options: ClusterOptions) -> Prepared:
    tag = _build(engine, image.repository, image.build, options) if image.build else image.tag or "latest"
    reference = ImageReference(image.repository, tag)
    known = None if "@" in tag else engine.image(str(reference))  # an archive does not carry a registry's digest
    # Podman files short names under `localhost/`, where a kubelet would not look for them.
    if f"localhost/{reference}" in dig(known, "RepoTags", default=[]):
        reference = ImageReference(f"localhost/{image.repository}", tag)
    return Prepared(reference, in_engine=known is not None, built=image.build is not None)


def _build(engine: Engine, repository: str, build: Build, options: ClusterOptions) -> str:
    """The tag comes from the image's id. The engine's cache keeps that the same for the same content."""
    if not build.context.is_dir():
        raise CannotTell(f"cannot build {repository}: the context {build.context} is not a folder")
    if not build.dockerfile.is_file():
        raise CannotTell(f"cannot build {repository}: there is no Dockerfile at {build.dockerfile}")
    base = options.base_image or _default_base(build.dockerfile)
    if base and engine.image(base) is None:
        options.progress(f"pulling {base}")
        _pull_base(engine, base)
    scratch = f"{repository}:building-{secrets.token_hex(4)}"
    flags = ["--force-rm", f"--tag={scratch}", *([f"--build-arg=BASE_IMAGE={base}"] if base else [])]
    with _inputs(engine, build, base, options) as (context, dockerfile):
        options.progress(f"building {repository}")
        try:
            engine.build(*flags, f"--file={dockerfile}", str(context))
        except CannotTell as error:
            raise CannotTell(f"cannot build {repository}: {error}", error.details) from None
    try:
        image_id = engine.run("image", "inspect", "--format={{.Id}}", scratch).stdout.strip()
        tag = "podconform-" + image_id.removeprefix("sha256:")[:16]
        engine.run("tag", scratch, f"{repository}:{tag}")
    finally:
        engine.run("rmi", scratch, check=False)
    return tag


def _pull_base(engine: Engine, base: str) -> None:
    answer = engine.run("pull", "--", base, timeout=1200, check=False)
    if answer.code:
        raise CannotTell(
            f"cannot pull {base}; name a base image that {engine.name} has with --base-image", answer.stderr
        )


def _default_base(dockerfile: Path) -> str | None:
    text = dockerfile.read_text("utf-8-sig", errors="replace")
    declared = re.search(r"""^\s*(?i:ARG)\s+BASE_IMAGE=["']?([^\s"'$]+)["']?\s*$""", text, re.MULTILINE)
    return declared[1] if declared else None


@contextmanager
def _inputs(engine: Engine, build: Build, base: str | None, options: ClusterOptions) -> Iterator[tuple[Path, Path]]:
    """The context and the Dockerfile. Wheels go into a copy, so that the source folder is never written to."""
    context, dockerfile = build.context.absolute(), build.dockerfile.absolute()
    if build.wheels is None:
        yield context, dockerfile
        return
    if base is None:
        raise CannotTell(f"to get wheels, {dockerfile} needs the line `ARG BASE_IMAGE=...`, or --base-image")
    wheels = staged_wheels(build.wheels, interpreter_of(engine, base), options.progress)
    with tempfile.TemporaryDirectory(prefix="podconform-") as folder:
        copy = Path(folder, "context")
        shutil.copytree(wheels, copy / "wheels")
        shutil.copytree(
            context, copy, symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", ".venv")
        )
        yield copy, copy / dockerfile.relative_to(context) if dockerfile.is_relative_to(context) else dockerfile
