"""A pod whose free text all holds `zq`, under names that give no hint of a secret."""

import json
import re

from podconform_fixtures.webhooks.correct import TRIGGER
from podconform_fixtures.webhooks.patches import answer

CONTAINER = {
    "name": "till",
    "image": "shop.example/till:1",
    "command": ["sh", "-c", "till zqcommand"],
    "args": ["--zone=zqflag", "zqargument"],
    "env": [{"name": "GREETING", "value": "user: app\nword: zqvariable"}],
}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"labels": {TRIGGER: "true"}, "annotations": {"example.com/note": "zqannotation"}},
    "spec": {"containers": [CONTAINER]},
}


def quoting(request):
    """A webhook that crashes on that pod, and quotes it."""
    review, pod = answer(request, []), request["object"]
    message = json.dumps([pod["metadata"].get("annotations"), [c.get("env") for c in pod["spec"]["containers"]]])
    if "GREETING" in message:
        review["response"] |= {"allowed": False, "status": {"code": 500, "message": message}}
    return review


def leaks(printed, folder):
    """Each canary in what a command printed or wrote, with the text around it."""
    texts = [printed, *(file.read_text() for file in folder.rglob("*") if file.is_file())]
    assert len(texts) > 4
    found = [re.finditer("zq(?:com|fla|arg|var|ann|def|giv)", text) for text in texts]
    return [m.string[max(m.start() - 60, 0) : m.end() + 20] for matches in found for m in matches]
