"""Which local program stands for a container."""

import hashlib
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.target.model import Image, ImageReference, program_of, split_reference

SCHEDULER = "kube-scheduler"
LEFT_OUT = "(left out)"  # as a program's name: a pod with only such images is reported ready or done, and nothing runs
# An image, with or without its tag, to its programs' names, to the local commands. A key that starts with a slash is a
# path in the image, with the local file or folder.
Programs = Mapping[str, Mapping[str, list[str]]]


class NotRunnable(Exception):
    """Why the stand-in cannot run a pod. The pod stays Pending, with this in its status."""


def reference_to(image: Image) -> ImageReference:
    """The tag tells apart two images that share a repository but not their programs."""
    digest = hashlib.sha256(repr(sorted(image.programs.items())).encode()).hexdigest()
    return ImageReference(image.repository, image.tag or f"embedded-{digest[:10]}")


def local_commands(image: Image) -> dict[str, list[str]]:
    commands = {path: [str(local)] for path, local in image.files.items()}
    for name, (program, *arguments) in image.programs.items():
        found = sys.executable if program == "python" else shutil.which(program)
        if not found:
            raise CannotTell(
                f"{program!r}, which stands for {name} of the image {image.repository}, is not installed or not "
                "executable; in `programs`, a path starts with ./"
            )
        commands[name] = [str(Path(found).absolute()), *arguments]
    return commands


def repository_of(image: str) -> str:
    return split_reference(image)[0]


def is_scheduler(container: Json) -> bool:
    return PurePosixPath(repository_of(container["image"])).name == SCHEDULER


def is_certgen(image: str) -> bool:
    """Such an image needs no `programs`: `certgen.py` stands in for it."""
    return PurePosixPath(repository_of(image)).name.endswith("kube-webhook-certgen")


def is_pid_1(pod: Json) -> bool:
    """Whether the program of each of its containers is."""
    return not (pod["spec"].get("shareProcessNamespace") or pod["spec"].get("hostPID"))


def resolve(container: Json, programs: Programs) -> tuple[list[str], list[str]]:
    """The local command, and the container's own arguments for it."""
    image, known = container["image"], _programs_of(container, programs)
    if not (names := [name for name in known if not name.startswith("/") and name != LEFT_OUT]):
        raise NotRunnable(f"no local program stands for the image {image}; name one under the image's `programs`")
    if (name := program_of(container)) not in known:
        raise NotRunnable(f"the `programs` of the image {image} have no {name!r}, only {', '.join(names)}")
    return known[name], [*container.get("command", [])[1:], *container.get("args", [])]


def is_left_out(container: Json, programs: Programs) -> bool:
    return LEFT_OUT in _programs_of(container, programs)


def files_of(container: Json, programs: Programs) -> dict[str, str]:
    """A path in its image, to the local one."""
    return {path: words[0] for path, words in _programs_of(container, programs).items() if path.startswith("/")}


def resolve_hook(container: Json, programs: Programs) -> tuple[list[str] | None, list[str]] | None:
    """For a preStop hook that is a command: the local command for its first word, if any, and all its words."""
    if not (words := dig(container, "lifecycle", "preStop", "exec", "command")):
        return None
    return _programs_of(container, programs).get(PurePosixPath(words[0]).name), words


def _programs_of(container: Json, programs: Programs) -> Mapping[str, list[str]]:
    image = container["image"]
    key = SCHEDULER if is_scheduler(container) else image if image in programs else repository_of(image)
    return programs.get(key, {})
