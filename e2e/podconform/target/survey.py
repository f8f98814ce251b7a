"""What a source's objects show: the images, the features, and the kinds that something else must define."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from podconform.common.errors import Unsupported
from podconform.common.objects import Json, dig, title_of
from podconform.common.selectors import (
    ANY_NAME,
    NAME_LABEL,
    labels_meeting,
    labels_ruled_out,
    matches,
    namespace_labels_meeting,
)
from podconform.common.versions import Feature
from podconform.common.waiting import expect
from podconform.pods.workloads import pod_spec_of
from podconform.review.hooks import sees_new_pods
from podconform.review.policies import policy_hooks
from podconform.target.model import Target, program_of, split_reference

_SHOWN_BY = {Feature.DISRUPTION_BUDGETS: "PodDisruptionBudget", Feature.AUTOSCALING: "HorizontalPodAutoscaler"}
_CERT_MANAGER = "cert-manager.io"
_STOOD_IN_FOR = ("kube-scheduler", "kube-webhook-certgen")
# Groups of add-ons whose names look like Kubernetes' own.
_ADD_ONS = ("autoscaling.k8s.io", "gateway.networking.k8s.io", "snapshot.storage.k8s.io")


@dataclass(frozen=True)
class Labels:
    namespace: dict[str, str]
    pod: dict[str, str]

    def reach(self, webhooks: Sequence[Json]) -> bool:
        return any(
            matches(webhook.get("namespaceSelector") or {}, ANY_NAME | self.namespace)
            and matches(webhook.get("objectSelector") or {}, self.pod)
            for webhook in webhooks
        )


def triggering(webhooks: Sequence[Json]) -> list[Labels]:
    """Enough to reach each webhook that any labels can."""
    found: list[Labels] = []
    for webhook in webhooks:
        namespace = namespace_labels_meeting(webhook.get("namespaceSelector") or {})
        labels = Labels(namespace, labels_meeting(webhook.get("objectSelector") or {}))
        is_new = labels.reach([webhook]) and not any(earlier.reach([webhook]) for earlier in found)
        if is_new and namespace.get(NAME_LABEL) != "kube-system":  # the checks would empty it
            found.append(labels)
    return found


def excluding(webhooks: Sequence[Json], trigger: Labels) -> list[Labels]:
    """Each label that keeps a triggering pod from all the webhooks."""
    found: list[Labels] = []
    for webhook in webhooks:
        candidates = [Labels(label, {}) for label in _ruled_out(webhook.get("namespaceSelector") or {})]
        candidates += [Labels({}, label) for label in _ruled_out(webhook.get("objectSelector") or {})]
        for extra in candidates:
            both = Labels(trigger.namespace | extra.namespace, trigger.pod | extra.pod)
            if extra not in found and not both.reach(webhooks):
                found.append(extra)
    return found


def _ruled_out(selector: Json) -> list[dict[str, str]]:
    return [label for label in labels_ruled_out(selector) if label.keys() != ANY_NAME.keys()]


@dataclass
class UsedImage:
    reference: str
    users: list[str] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)


def pod_webhooks(objects: Sequence[Json]) -> list[Json]:
    configurations = [obj for obj in objects if obj["kind"] == "MutatingWebhookConfiguration"]
    return [webhook for obj in configurations for webhook in obj.get("webhooks") or [] if sees_new_pods(webhook)]


def pod_mutators(objects: Sequence[Json]) -> list[Json]:
    return [hook.entry for hook in policy_hooks(objects) if sees_new_pods(hook.entry)] + pod_webhooks(objects)


def fails_closed(objects: Sequence[Json]) -> bool:
    return {webhook.get("failurePolicy") or "Fail" for webhook in pod_webhooks(objects)} == {"Fail"}


def uses_cert_manager(objects: Sequence[Json]) -> bool:
    return any(obj["kind"] == "Certificate" and _group_of(obj) == _CERT_MANAGER for obj in objects)


def images_in(objects: Sequence[Json]) -> dict[str, UsedImage]:
    """By a name for the target file, without those that the suite has a program for."""
    by_reference: dict[str, UsedImage] = {}
    for obj in objects:
        spec = pod_spec_of(obj)
        for container in [*(spec.get("containers") or []), *(spec.get("initContainers") or [])]:
            if (reference := container.get("image")) and not _short_name(str(reference)).endswith(_STOOD_IN_FOR):
                image = by_reference.setdefault(str(reference), UsedImage(str(reference)))
                image.users.append(f"{obj['kind']} {dig(obj, 'metadata', 'name')}")
                image.programs.append(program_of(container))
    named: dict[str, UsedImage] = {}
    for reference, image in by_reference.items():
        name = plain_name(_short_name(reference), "image")
        named[f"{name}-{len(named) + 1}" if name in named else name] = image
    return named


def features_in(objects: Sequence[Json]) -> dict[Feature, str]:
    """Each with what shows it."""
    kinds = {obj["kind"] for obj in objects}
    return {feature: f"it has a {kind}" for feature, kind in _SHOWN_BY.items() if kind in kinds}


def expect_shown(feature: Feature, target: Target, objects: Sequence[Json]) -> None:
    """For a check of the objects of one kind. With none it fails if the target claims them, and is else unsupported."""
    if feature not in features_in(objects):
        proof = f"the release has no {_SHOWN_BY[feature]}"
        expect(feature not in target.features, f"the target claims {feature}, and {proof}")
        raise Unsupported(proof)


def shared_objects(one: Sequence[Json], other: Sequence[Json]) -> list[str]:
    """Two releases that share any cannot be installed side by side."""
    return sorted({*map(title_of, one)} & {*map(title_of, other)})


def namespace_wanted(objects: Sequence[Json], given: str) -> str | None:
    """The one in which a chart puts objects whatever namespace it is given, and which it does not make."""
    named = {dig(obj, "metadata", "namespace") for obj in objects} - {None, "", given}
    made = {dig(obj, "metadata", "name") for obj in objects if obj["kind"] == "Namespace"}
    served = {labels.namespace.get(NAME_LABEL) for labels in triggering(pod_mutators(objects))}
    others = [name for name in named - made - served if not str(name).startswith(("kube-", "default", "podconform-"))]
    return str(others[0]) if len(others) == 1 else None


def undefined_kinds(objects: Sequence[Json]) -> list[str]:
    defined = {dig(obj, "spec", "group") for obj in objects if obj["kind"] == "CustomResourceDefinition"}

    def is_missing(group: str) -> bool:
        is_built_in = ("." not in group or group.endswith(".k8s.io")) and group not in _ADD_ONS
        return not is_built_in and group not in (*defined, _CERT_MANAGER)

    return sorted({f"{obj['kind']} ({obj['apiVersion']})" for obj in objects if is_missing(_group_of(obj))})


def plain_name(text: str, fallback: str) -> str:
    return re.sub(r"^[^a-z]+", "", re.sub("[^a-z0-9]+", "-", text.lower()))[:40].rstrip("-") or fallback


def _short_name(reference: str) -> str:
    return PurePosixPath(split_reference(reference)[0]).name


def _group_of(obj: Json) -> str:
    return str(obj["apiVersion"]).rpartition("/")[0]
