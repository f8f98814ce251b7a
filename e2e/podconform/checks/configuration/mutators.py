"""Shows, for each webhook by itself, that it changes a pod or a workload. The metrics show only that it was called."""

from collections.abc import Callable, Iterator
from functools import partial

from podconform import CONTROL_MANAGER, ApiError, Environment, Json, Sandbox, merge_values, unschedulable, with_overlay
from podconform.deploy.bypass import Bypass, only, without
from podconform.deploy.cleanup import discard
from podconform.deploy.sandbox import holds_once_seen
from podconform.deploy.subject import Subject
from podconform.engine.trial import is_about_the_pod
from podconform.kube.api import FIELD_MANAGER
from podconform.pods.diff import diff_pods
from podconform.pods.generation.hints import IMAGE
from podconform.pods.variation import Variation
from podconform.pods.workloads import WORKLOADS
from podconform.review.hooks import DEBUG_CONTAINERS, intercepts, is_mutator

Request = Callable[[str], Json]  # sends it as that field manager; raises ApiError

_LABEL: Json = {"metadata": {"labels": {"podconform.io/sample": "changed"}}}
_DEBUGGER: Json = {"spec": {"ephemeralContainers": [{"name": "debugger", "image": IMAGE}]}}


def untested_mutators(environment: Environment, subject: Subject) -> list[str]:
    bypass, target = Bypass(subject, for_all=True), environment.target
    left = {webhook["name"]: webhook for webhook in subject.entries() if is_mutator(webhook)}
    environment.ledger.enrol(left.values())
    tried: list[tuple[Sandbox, Json]] = []

    def shows_the_rest(sandbox: Sandbox, pod: Json) -> bool:
        for name, webhook in list(left.items()):
            if any(_is_changed_by(name, request, bypass) for request in _requests(webhook, sandbox, pod)):
                environment.ledger.mutators[left.pop(name)["name"]].changed += 1
        return not left

    for triggers in target.all_triggers:
        with environment.using(triggers):
            sandbox = environment.new_sandbox()
        for part in (*triggers.mutated, *triggers.untouched, *(triggers.unseen if triggers.made_for else ())):
            pod = sandbox.with_real_owners(with_overlay(environment.examples.pod("plain"), part))
            pod = merge_values(unschedulable(pod, target.owns), {"metadata": {"namespace": sandbox.namespace}})
            shows_the_rest(sandbox, pod)
            tried.append((sandbox, pod))
    if left:
        holds_once_seen(target.manifests, lambda: any(shows_the_rest(*each) for each in tried))
    return list(left)


def _is_changed_by(name: str, request: Request, bypass: Bypass) -> bool:
    """Alone, or else among the others: one of them may add what it goes by."""
    try:
        bypass.last_count = None
        if diff_pods(bypass.shown(partial(request, CONTROL_MANAGER)), request(only(name))):
            return True
        others = partial(request, without(name))
        return bool(bypass.names[1:] and Variation().beyond_chance(others(), request(FIELD_MANAGER), others))
    except ApiError as error:
        if not is_about_the_pod(error):
            raise
        return False


def _requests(webhook: Json, sandbox: Sandbox, pod: Json) -> Iterator[Request]:
    """Those that its rules match. New objects are also sent for real, as it may skip dry runs; none ever runs."""
    api = sandbox.api

    def create(obj: Json, dry_run: bool, manager: str) -> Json:
        stored = api.create(obj, manager=manager, dry_run=dry_run)
        if not dry_run:
            discard(api, stored)
        return stored

    def update(path: str, change: Json, manager: str) -> Json:
        query, media = {"fieldManager": manager, "dryRun": "All"}, "application/strategic-merge-patch+json"
        return api.request("PATCH", path, change, query=query, content_type=media).json()

    objects = {("", "pods"): pod} | {(kind.group, kind.plural): kind.object_for(pod) for kind in WORKLOADS}
    for resource, obj in objects.items():
        if intercepts(webhook, "CREATE", *resource, namespaced=True):
            yield from (partial(create, obj, dry_run) for dry_run in (True, False))
    changes = [(resource, obj, "", _LABEL) for resource, obj in objects.items()]
    for resource, obj, suffix, change in [*changes, (("", DEBUG_CONTAINERS), pod, "/ephemeralcontainers", _DEBUGGER)]:
        if intercepts(webhook, "UPDATE", *resource, namespaced=True):
            older = sandbox.create(with_overlay(obj, {}), manager=CONTROL_MANAGER)
            yield partial(update, api.path_of(older) + suffix, change)
