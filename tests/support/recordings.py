"""What a webhook does to pods, recorded with no network, and two such reports compared."""

import copy
import json

from podconform.common.objects import merge_values
from podconform.common.redaction import register_object
from podconform.engine.recording import Recording
from podconform.engine.senders import DirectSender
from podconform.reporting.comparison import compare
from podconform_fixtures.webhooks.patches import answer, difference

from .reports import check, run

POD = {"spec": {"containers": [{"name": "app", "image": "shop.example/app:1"}]}}


def editing(edit):
    """A webhook that changes the pod in place."""

    def behaviour(request):
        edit(pod := copy.deepcopy(request["object"]))
        return answer(request, difference(request["object"], pod))

    return behaviour


def adding(**fields):
    """A webhook that adds a container with these fields. A function gives a field anew for each pod."""

    def edit(pod):
        given = {key: value(pod) if callable(value) else value for key, value in fields.items()}
        pod["spec"]["containers"].append({"name": "agent", "image": "shop.example/agent:1"} | given)

    return editing(edit)


def recorded(behaviour, pods=(POD,), namespace="podconform-0a1b2c3d-1", templates=""):
    for pod in pods:
        register_object(pod)
    recording = Recording(templates=templates)
    recording.add(
        {f"pod {number}": pod for number, pod in enumerate(pods, 1)},
        DirectSender("it", (), lambda body: json.dumps(behaviour(json.loads(body)["request"])).encode()),
        lambda pod: merge_values(pod, {"metadata": {"namespace": namespace}}),
        "",
        {namespace: "[namespace]"},
    )
    return recording.mutations


def compared(old, new):
    return compare([run(check(), mutations=old)], [run(check(), mutations=new)])
