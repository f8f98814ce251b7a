"""Containers that another webhook adds after the target has had its first turn."""

from podconform.core.errors import Inconclusive, Unsupported
from podconform.core.objects import Json, merge_values
from podconform.core.pods.changes import Change
from podconform.core.pods.merge import merge_pods
from podconform.core.pods.treatment import changes_to, lacking
from podconform.harness.admission import Admission
from podconform.harness.coexistence.neighbour import NAME, Action, additions_for, asking_for
from podconform.harness.coexistence.repetition import NO_TOKEN
from podconform.harness.examples import with_overlay


def what_late_containers_lack(admission: Admission, pod: Json) -> list[Change]:
    """With the neighbour after the target: what its containers get only if the pod itself declares them."""
    if not any(webhook["reinvocationPolicy"] == "IfNeeded" for webhook in admission.release.webhooks()):
        raise Unsupported("the webhook's reinvocationPolicy is Never")
    spec = additions_for(Action.SIDECAR)["spec"]
    paths = [f"spec.{key}[{item['name']}]" for key in ("containers", "initContainers") for item in spec[key]]
    missing = []
    for part in admission.environment.target.mutated_pods:
        triggering = with_overlay(merge_values(pod, NO_TOKEN), part)
        declared, late = (
            admission.expect_mutated(admission.submit(sent, dry_run=True))
            for sent in (merge_pods(triggering, {"spec": spec}), asking_for(Action.SIDECAR, triggering))
        )
        if not any(container["name"].startswith(NAME) for container in late.control["spec"]["containers"]):
            raise Inconclusive("the second webhook missed the control pod")
        for path in paths:
            missing += lacking(changes_to(path, declared.changes), changes_to(path, late.changes))
    return missing
