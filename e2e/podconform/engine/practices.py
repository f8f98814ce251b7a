"""Reads what the good-practice rules need from a live cluster. Only a `Witness` writes anything."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from podconform.common.objects import Json, dig, labels_of
from podconform.common.versions import minor_of
from podconform.engine.conditions import Witness
from podconform.kube.api import Api, ApiError
from podconform.kube.workloads import endpoints_of
from podconform.review.hooks import ca_bundle_of, own_conditions
from podconform.review.practices import (
    NODE_LEASES,
    Finding,
    Level,
    Rule,
    binds,
    of_backends,
    of_ca_bundle,
    of_grant,
    of_namespace,
    of_settings,
    of_system_objects,
)


def review_webhook(api: Api, webhook: Json) -> list[Finding]:
    """All findings for one entry of a MutatingWebhookConfiguration. What may not be read gives `Level.UNCHECKED`."""
    return [finding for rule in Rule for finding in review_rule(api, webhook, rule)]


def review_rule(api: Api, webhook: Json, rule: Rule, witness: Witness | None = None) -> list[Finding]:
    readers = _READERS | {
        Rule.NAMESPACES: partial(_namespaces, witness=witness),
        Rule.SYSTEM_OBJECTS: partial(_system_objects, witness=witness),
    }
    found: list[Finding] = []
    try:
        for finding in readers.get(rule, _settings)(api, webhook):
            if finding.rule == rule and finding not in found:
                found.append(finding)
    except ApiError as error:
        if error.status != 403:
            raise
        found.append(Finding(rule, Level.UNCHECKED, " ".join(str(error).split())))
    except _Unknown as reason:
        found.append(Finding(rule, Level.UNCHECKED, str(reason)))
    return found


def ready_backends(api: Api, webhook: Json) -> int:
    ready = [entry for entry in _endpoints(api, webhook) if dig(entry, "conditions", "ready", default=True)]
    # In a dual-stack cluster a pod is in two slices.
    return len({dig(entry, "targetRef", "name") or entry["addresses"][0] for entry in ready})


class _Unknown(Exception):
    """The cluster does not show what a rule is about."""


def _settings(_: Api, webhook: Json) -> Iterator[Finding]:
    return of_settings(webhook)


def _ca_bundle(_: Api, webhook: Json) -> Iterator[Finding]:
    return of_ca_bundle(webhook, ca_bundle_of(webhook), datetime.now(UTC))


def _backends(api: Api, webhook: Json) -> Iterator[Finding]:
    return of_backends(ready_backends(api, webhook))


def _namespaces(api: Api, webhook: Json, witness: Witness | None) -> Iterator[Finding]:
    def review(namespace: str, pods: list[Json]) -> Iterator[Finding]:
        ask = partial(witness.of_pods, webhook, namespace, pods) if witness else None
        labels = _namespace_labels(api, namespace)
        return of_namespace(webhook, namespace, labels, [labels_of(pod) for pod in pods], ask)

    yield from review("kube-system", [])
    if home := dig(webhook, "clientConfig", "service", "namespace"):
        goes_by_pod = webhook.get("objectSelector") or (witness and own_conditions(webhook))
        yield from review(home, _pods(api, webhook) if goes_by_pod else [])


def _system_objects(api: Api, webhook: Json, witness: Witness | None) -> Iterator[Finding]:
    ask = partial(witness.of_system_object, webhook) if witness else None
    return of_system_objects(webhook, _namespace_labels(api, NODE_LEASES), ask, minor_of(api.server_version()) or 0)


def _privileges(api: Api, webhook: Json) -> Iterator[Finding]:
    accounts = {
        (pod["metadata"]["namespace"], dig(pod, "spec", "serviceAccountName", default="default"))
        for pod in _pods(api, webhook)
    }
    if not accounts:
        raise _Unknown("no pod is behind its Service, so its ServiceAccount is unknown")
    for kind in ("ClusterRoleBinding", "RoleBinding"):
        for binding in api.list(kind):
            for namespace, account in sorted(accounts):
                if binds(binding, namespace, account) and (role := _role_of(api, binding)):
                    yield from of_grant(account, binding, role)


def _role_of(api: Api, binding: Json) -> Json | None:
    return api.find(binding["roleRef"]["kind"], binding["roleRef"]["name"], dig(binding, "metadata", "namespace"))


def _namespace_labels(api: Api, name: str) -> dict[str, str]:
    return {"kubernetes.io/metadata.name": name, **labels_of(api.find("Namespace", name) or {})}


def _endpoints(api: Api, webhook: Json) -> list[Json]:
    if not (reference := dig(webhook, "clientConfig", "service")):
        raise _Unknown("it is called by URL, so what is behind it is unknown")
    name, namespace = reference["name"], reference["namespace"]
    endpoints = endpoints_of(api, name, namespace)
    if not endpoints and dig(api.find("Service", name, namespace), "spec", "type") == "ExternalName":
        raise _Unknown("its Service is an ExternalName, so what is behind it is unknown")
    return endpoints


def _pods(api: Api, webhook: Json) -> list[Json]:
    targets = [endpoint.get("targetRef") or {} for endpoint in _endpoints(api, webhook)]
    names = sorted({target["name"] for target in targets if target.get("kind") == "Pod"})
    namespace = webhook["clientConfig"]["service"]["namespace"]
    return [pod for name in names if (pod := api.find("Pod", name, namespace))]


_READERS: dict[Rule, Callable[[Api, Json], Iterator[Finding]]] = {
    Rule.BACKENDS: _backends,
    Rule.CA_BUNDLE: _ca_bundle,
    Rule.PRIVILEGES: _privileges,
}
