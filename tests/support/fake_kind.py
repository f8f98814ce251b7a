"""Stands in for docker, podman, kind and kubectl: a script that acts as the program named by its first argument.

All state is files in the folder `FAKE_STATE`: `containers/NAME` holds an id, `images` and `on-node` a name a line,
`calls` a command a line, and `says-PROGRAM-VERB` makes that command fail with the file's text. `log` is the node's
`/var/log`.
"""

import hashlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

STATE = Path(os.environ["FAKE_STATE"])
program, *arguments = sys.argv[1:]


def flag(name):
    return next(word.partition("=")[2] for word in arguments if word.startswith(f"--{name}="))


def lines(name):
    return (STATE / name).read_text().splitlines() if (STATE / name).exists() else []


def append(name, line):
    with (STATE / name).open("a") as file:
        print(line, file=file)


def engine():
    prefix = "localhost/" if program == "podman" else ""
    match arguments:
        case ["info", *_]:
            print(*lines(f"info-{program}"))
        case ["image", "inspect", "--format={{.Id}}", _]:
            print("sha256:" + hashlib.sha256((STATE / "context" / "Dockerfile").read_bytes()).hexdigest())
        case ["image", "inspect", "--", name]:
            return print(json.dumps([{"RepoTags": [prefix + name]}])) if name in lines("images") else 1
        case ["build", "--load", *_] if (STATE / "legacy-builder").exists():
            return "DEPRECATED: The legacy builder is deprecated\n\nunknown flag: --load\nSee 'docker build --help'."
        case ["build", *_, context]:
            shutil.copytree(context, STATE / "context", dirs_exist_ok=True)
        case ["tag", _, name] | ["pull", "--", name]:
            append("images", name)
        case ["run", *_]:
            print(json.dumps(["3.13.5", "aarch64", ["glibc", "2.36"]]))
        case ["ps", *_]:
            for container in (STATE / "containers").glob(flag("filter").rpartition("=")[2]):
                print(f"{container.name}-control-plane", container.read_text())
        case ["save", *rest]:
            Path(flag("output")).write_text("\n".join(word for word in rest if not word.startswith("-")))
        case ["exec", "--interactive", *_]:
            append("on-node", sys.stdin.read())
        case ["exec", _, "sh", "-c", script]:
            os.execve("/bin/sh", ["sh", "-c", script.replace("/var/log/", f"{STATE}/log/")], {"PATH": os.defpath})
        case ["exec", _, "cat", _]:
            print('  snapshotter = "fuse-overlayfs"')
        case ["exec", *_, "images", "list", "--quiet"]:
            print(*(f"docker.io/library/{name}" for name in lines("on-node")))
    return 0


def kind():
    match arguments:
        case ["--version"]:
            print("kind version", *(lines("kind-version") or ["0.31.0"]))
        case ["create", *_, "--config", config]:
            print("chatter from kind", file=sys.stderr)
            (STATE / "containers" / flag("name")).write_text(os.urandom(8).hex())
            shutil.copy(config, STATE / "config")
            shutil.copy(STATE / "kubeconfig", flag("kubeconfig"))
            if (STATE / "hang").exists():
                signal.pause()
            return "\n".join(lines("creation-error")) or 0
        case ["delete", *_]:
            (STATE / "containers" / flag("name")).unlink(missing_ok=True)
            (STATE / "on-node").unlink(missing_ok=True)
    return 0


def kubectl():
    print("pod/coredns Pending, by", os.environ["KUBECONFIG"])


append("calls", " ".join([program, *arguments]))
sys.exit(
    "\n".join(lines(f"says-{program}-{arguments[0]}")) or {"kind": kind, "kubectl": kubectl}.get(program, engine)()
)
