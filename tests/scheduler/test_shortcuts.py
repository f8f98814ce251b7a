"""A reused answer is the one that kopf would give, and the selected fields decide as the whole pod does."""

import asyncio
import itertools
import json
from pathlib import Path

import pytest
import yaml

from linstor_scheduler.admission import handler
from linstor_scheduler.admission.decision import decide
from linstor_scheduler.admission.review import FIELDS, VERSIONS, Review
from linstor_scheduler.admission.routing import Router
from linstor_scheduler.bounded_json import Selector
from linstor_scheduler.kube.cache import StorageCache
from linstor_scheduler.kube.client import Client
from linstor_scheduler.kube.config import find_api_server
from linstor_scheduler.kube.mirror import all_filled, follow_all
from linstor_scheduler.process import in_background
from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.storage_objects import LINSTOR, bound_claim, claim, ephemeral, pod, review, storage_class

CASES = yaml.safe_load((Path(__file__).parent / "cases" / "admission.yaml").read_text())["cases"]
NAMES = [{}, *({"schedulerName": name} for name in (None, "", "default-scheduler", "linstor", "other"))]
SPECS = [
    *(pod(name)["spec"] for name in ("data", "foreign", "absent")),
    pod("data", nodeName="a")["spec"],
    pod(volumes=[ephemeral(storageClassName="", volumeName="pv-data")])["spec"],
    *(case["spec"] for case in CASES if "spec" in case),
]


def reviews():
    for number, (spec, name, version) in enumerate(itertools.product(SPECS, NAMES, VERSIONS)):
        unnamed = {key: value for key, value in spec.items() if key != "schedulerName"}
        yield review(pod() | {"spec": unnamed | name}, uid=str(number)) | {"apiVersion": version}


@pytest.mark.slow
def test_same_answers_as_kopf_gives_for_the_whole_pod(tmp_path, monkeypatch):
    reusing_answers, selector, dispatched = handler.reusing_answers, Selector(FIELDS), []
    monkeypatch.setattr(handler, "reusing_answers", lambda dispatch, _: dispatch)

    async def compare(server):
        client = Client(server)
        cache = StorageCache(client)
        router = Router(cache, decide, LINSTOR, "linstor")
        async with in_background(follow_all(cache.mirrors)), handler.dispatching(router, server) as through_kopf:
            await all_filled(cache.mirrors)
            short = reusing_answers(lambda *given: dispatched.append(given) or through_kopf(*given), router)
            answers = []
            for sent in reviews():
                selected = json.loads(selector.select(json.dumps(sent).encode()))
                answers.append((await short(Review.parse(selected), 30), await through_kopf(Review.parse(sent), 30)))
        await client.aclose()
        return answers

    classes = [storage_class("replicated", default=True), storage_class("nfs", "nfs.csi.k8s.io")]
    with FakeApi([*bound_claim("data"), claim("foreign", "nfs"), *classes]) as api:
        answers = asyncio.run(compare(find_api_server({"KUBECONFIG": str(write_kubeconfig(tmp_path, api.url))})))
    for short, whole in answers:
        assert short == whole
    assert len({whole["response"].get("patch") for _, whole in answers}) == 3  # none, add and replace
    assert 0 < len(dispatched) < len(answers) / 2
