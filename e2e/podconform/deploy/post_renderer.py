"""The program that helm pipes a release through before it applies anything: `python -m ... RUN_ID HOME`."""

import re
import sys

from podconform.cluster.confinement import confined, is_foreign, namespace_named
from podconform.common.documents import dump_yaml
from podconform.tools.helm import objects_in


def post_render(manifest: str, run_id: str, home: str = "") -> str:
    """`home` is the release's namespace, which the run made. Documents that need no change pass through as text."""
    documents = [(text, objects_in(text)) for text in re.split(r"(?m)^---(?=\s|$)", manifest)]
    everything = [obj for _, objects in documents for obj in objects] + [namespace_named(home)]
    rendered = []
    for text, objects in documents:
        safe = [confined(obj, run_id) for obj in objects if not is_foreign(obj, everything, run_id)]
        if safe != objects:
            rendered += [dump_yaml(obj) for obj in safe]
        elif objects:
            rendered.append(text.lstrip("\r\n"))
    return "".join(f"---\n{text}" if text.endswith("\n") else f"---\n{text}\n" for text in rendered)


if __name__ == "__main__":
    sys.stdout.buffer.write(post_render(sys.stdin.buffer.read().decode(), *sys.argv[1:]).encode())
