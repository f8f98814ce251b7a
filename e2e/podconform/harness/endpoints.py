"""The pods that the cluster lists behind a Service."""

from podconform.cluster.api import Api
from podconform.cluster.waiting import eventually, expect
from podconform.core.errors import precondition
from podconform.core.objects import Json, dig, is_ready, is_terminating, labels_of, name_of
from podconform.core.selectors import matches, pod_selector_of


def slices_of(api: Api, service: str, namespace: str) -> list[Json]:
    return api.list("EndpointSlice", namespace, labels=f"kubernetes.io/service-name={service}")


def endpoints_of(api: Api, service: str, namespace: str) -> list[Json]:
    return [endpoint for part in slices_of(api, service, namespace) for endpoint in part.get("endpoints") or []]


@precondition()
def wait_for_endpoints(api: Api, name: str, namespace: str) -> None:
    """Listing a Service's ready pods is the cluster's work, so a delay in it is never the target's failure."""
    service = api.find("Service", name, namespace)
    if not service or service["spec"]["type"] == "ExternalName" or not (selector := pod_selector_of(service)):
        return

    def listed() -> None:
        endpoints = endpoints_of(api, name, namespace)
        uids = {dig(entry, "targetRef", "uid") for entry in endpoints if dig(entry, "conditions", "ready")}
        ready = filter(_can_serve, api.list("Pod", namespace))
        missing = [pod for pod in ready if matches(selector, labels_of(pod)) and pod["metadata"]["uid"] not in uids]
        expect(not missing, f"the cluster does not list {', '.join(map(name_of, missing))}")

    eventually(f"the endpoints of the Service {name}", listed, timeout=90)


def _can_serve(pod: Json) -> bool:
    return is_ready(pod) and not is_terminating(pod) and "podIP" in pod["status"]
