"""What a failure leaves for its reader: events, logs and objects. Never a Secret."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import yaml

from podconform.cluster.base import Cluster
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, name_of
from podconform.common.redaction import masked, redact, register_object
from podconform.deploy.release import Release
from podconform.kube.api import Api, ApiError

_LOG_LINES = 100
_MOST_OBJECTS = 10
_LAST_WORDS = 10
_TELLING = re.compile(r"^(?!\s).*(\berror\b|panic|fatal|unknown flag|not defined)", re.IGNORECASE)


def collect_evidence(cluster: Cluster, releases: Sequence[Release], namespaces: Sequence[str]) -> dict[str, str]:
    """The state of the releases and of a check's namespaces, by title."""
    api = cluster.api
    homes = list(dict.fromkeys(release.namespace for release in releases))
    readers: dict[str, Callable[[], str]] = {
        "events": lambda: _events(api, [*homes, *namespaces]),
        "the API server's last failed calls, of any check": lambda: failed_calls(cluster),
        "webhook configurations": lambda: _dump([c for release in releases for c in release.configurations()]),
        "the check's pods": lambda: _dump([pod for namespace in namespaces for pod in api.list("Pod", namespace)]),
    }
    try:
        for namespace in homes:
            register_secrets(api, namespace)
            for pod in api.list("Pod", namespace)[:_MOST_OBJECTS]:
                register_object(pod)
                for container in [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]:
                    title = f"log of {name_of(pod)}, container {container['name']}"
                    readers[title] = partial(_log_tail, cluster, pod, container["name"])
    except ApiError as error:
        return {"evidence": f"could not be read: {error}"}
    return {title: text for title, read in readers.items() if (text := _attempt(read))}


def last_words(cluster: Cluster, pod: Json, container: str) -> list[str]:
    """The end of a log, after the error that a stack trace or a usage text would push out of it."""

    def read() -> str:
        register_secrets(cluster.api, pod["metadata"]["namespace"])
        register_object(pod)
        return _log_tail(cluster, pod, container)

    lines = [line[:300] for line in _attempt(read).splitlines() if line.strip()]
    lines = list(dict.fromkeys(reversed(lines)))[::-1]  # each restart says the same
    telling = [line for line in lines[:-_LAST_WORDS] if _TELLING.match(line)]
    return [*telling[-1:], *(["..."] if telling else []), *lines[-_LAST_WORDS:]]


def as_text(evidence: dict[str, str]) -> str:
    return "\n\n".join(f"{title}:\n{text}" for title, text in evidence.items())


def _attempt(read: Callable[[], str]) -> str:
    try:
        return read()
    except (ApiError, CannotTell, AssertionError, OSError) as error:
        return f"could not be read: {error}"


def register_secrets(api: Api, namespace: str) -> None:
    """A webhook may log its own Secret, so every value in one is masked in all that we write."""
    for secret in api.list("Secret", namespace, fields="type!=helm.sh/release.v1"):
        register_object(secret | {"kind": "Secret"})


def _log_tail(cluster: Cluster, pod: Json, container: str) -> str:
    lines = cluster.logs(pod, container).splitlines()[-_LOG_LINES:]
    return "\n".join(redact(line[:12_000])[:2000] for line in lines)


def failed_calls(cluster: Cluster) -> str:
    """Under `Ignore`, nothing else says why a call failed."""
    lines = [line for line in cluster.api_server_log().splitlines() if "Failed calling webhook" in line]
    return "\n".join(redact(line[:12_000])[:2000] for line in lines[-_LAST_WORDS:])


def _events(api: Api, namespaces: Sequence[str]) -> str:
    events = [event for namespace in namespaces for event in api.list("Event", namespace)]
    events.sort(key=lambda event: event["metadata"]["creationTimestamp"])
    return "\n".join(
        f"{event['metadata']['creationTimestamp']} {event['involvedObject'].get('kind')} "
        f"{event['involvedObject'].get('name')}: {event.get('reason')}: {event.get('message')}"
        for event in events[-_LOG_LINES:]
    )


def _dump(objects: list[Json]) -> str:
    for obj in objects:
        obj["metadata"].pop("managedFields", None)
    return yaml.safe_dump_all(masked(objects[:_MOST_OBJECTS]), sort_keys=False)
