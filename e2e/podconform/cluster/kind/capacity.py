"""How many kind clusters an engine holds at once. On a laptop it is often a small virtual machine."""

import os
import platform
from collections.abc import Callable
from pathlib import Path

from podconform.cluster.kind.engine import Engine

INOTIFY_LIMIT = Path("/proc/sys/fs/inotify/max_user_instances")
RAISE_INOTIFY_LIMIT = "sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288"
# What to allow for one cluster. Its inotify instances are counted together with all others of the same user.
_CORES, _MEMORY, _INOTIFY_INSTANCES = 2, 3 * 2**30, 128


def clusters_at_once(engine: Engine, wanted: int, say: Callable[[str], None]) -> int:
    room = max(1, min(wanted, (engine.cores or os.cpu_count() or 1) // _CORES, engine.memory // _MEMORY))
    if engine.kernel in ("", platform.release()) and INOTIFY_LIMIT.exists():  # the engine shares our kernel
        limit = int(INOTIFY_LIMIT.read_text())
        if (fitting := max(1, limit // _INOTIFY_INSTANCES)) < room:
            say(f"Clusters run {fitting} at a time, as the inotify limit is {limit}. For more: {RAISE_INOTIFY_LIMIT}")
            return fitting
    return room
