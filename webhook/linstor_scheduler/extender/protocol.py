"""kube-scheduler's extender protocol. Nodes come as names or as whole objects, and go back the same way."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from linstor_scheduler.errors import BadRequest, TooLarge
from linstor_scheduler.extender.nodes import MAX_NAME_LENGTH, Node
from linstor_scheduler.raw import Json, field, items, text
from linstor_scheduler.storage import VOLUME_FIELDS

MAX_NODES = 10_000  # twice what Kubernetes supports
MAX_CLAIMS = 1000  # of one pod; each that the cache lacks costs a call to the API server

POD_FIELDS: Json = {
    "metadata": dict.fromkeys(("name", "namespace", "uid", "annotations"), True),
    "spec": {"volumes": [VOLUME_FIELDS | {"name": True}]},
}
_ARGUMENTS = {"Pod": POD_FIELDS} | dict.fromkeys(
    ("NodeNames", "Nodes", "NodeNameToMetaVictims", "NodeNameToVictims"), True
)
# What is read of a request, in each spelling that a scheduler has used.
FIELDS = {
    spelling: shape for key, shape in _ARGUMENTS.items() for spelling in (key, key.lower(), key[0].lower() + key[1:])
}


@dataclass(frozen=True)
class Question:
    pod: Json
    names: list[str]
    objects: list[Json] | None  # None with `nodeCacheCapable: true`

    @classmethod
    def parse(cls, document: object) -> "Question":
        arguments = _arguments(document)
        pod, names, nodes = arguments.get("pod"), arguments.get("nodenames"), arguments.get("nodes")
        if not isinstance(pod, dict):
            raise BadRequest("Pod is missing")
        volumes = items(pod, "spec", "volumes")
        if sum(bool(field(it, "persistentVolumeClaim") or field(it, "ephemeral")) for it in volumes) > MAX_CLAIMS:
            raise TooLarge(f"the pod has more than {MAX_CLAIMS:,} claims")
        objects = None
        if names is None:
            objects = (nodes.get("items") or []) if isinstance(nodes, dict) else None
            if not isinstance(objects, list):
                raise BadRequest("neither NodeNames nor Nodes.items is given")
            names = [text(node, "metadata", "name") for node in objects]
        if not (isinstance(names, list) and all(isinstance(name, str) and name for name in names)):
            raise BadRequest("every node must have a name")
        if len(names) > MAX_NODES:
            raise TooLarge(f"there are more than {MAX_NODES:,} nodes")
        if any(len(name) > MAX_NAME_LENGTH for name in names):
            raise TooLarge(f"a node's name is longer than {MAX_NAME_LENGTH} characters")
        return cls(pod, names, objects)

    @property
    def pod_name(self) -> str:
        return f"{text(self.pod, 'metadata', 'namespace')}/{text(self.pod, 'metadata', 'name')}"

    @property
    def uid(self) -> str:
        return text(self.pod, "metadata", "uid")

    def candidates(self, known: Mapping[str, Node]) -> list[Node]:
        if self.objects is None:
            return [known.get(name) or Node(name) for name in self.names]
        return [Node.parse(node) for node in self.objects]

    def filter_reply(self, rejected: Mapping[str, str]) -> Json:
        # Unresolvable, because evicting other pods would not bring LINSTOR or a replica to the node.
        reply: Json = {"FailedNodes": {}, "FailedAndUnresolvableNodes": rejected, "Error": ""}
        if self.objects is None:
            return reply | {"NodeNames": [name for name in self.names if name not in rejected]}
        return reply | {"Nodes": {"items": [it for it in self.objects if it["metadata"]["name"] not in rejected]}}

    def prioritize_reply(self, scores: Sequence[int]) -> list[Json]:
        return [{"Host": name, "Score": score} for name, score in zip(self.names, scores, strict=True)]


@dataclass(frozen=True)
class Preemption:
    """The nodes on which the scheduler could make room for a pod, each with the pods that it would evict."""

    question: Question
    victims: dict[str, Json]  # as the reply has them: by UID alone

    @classmethod
    def parse(cls, document: object) -> "Preemption":
        arguments = _arguments(document)
        given = arguments.get("nodenametometavictims")
        if given is None:  # without `nodeCacheCapable`, whole pods come
            given = arguments.get("nodenametovictims")
        if not isinstance(given, dict):
            raise BadRequest("neither NodeNameToMetaVictims nor NodeNameToVictims is given")
        question = Question.parse({"pod": arguments.get("pod"), "nodenames": list(given)})
        return cls(question, {name: _meta_victims(_arguments(victims)) for name, victims in given.items()})

    def reply(self, rejected: Collection[str]) -> Json:
        return {"NodeNameToMetaVictims": {name: it for name, it in self.victims.items() if name not in rejected}}


def is_stored(pod_name: str, uid: str) -> bool:
    """Whether an API server could have such a pod."""
    return bool(uid) and len(pod_name + uid) <= 2 * MAX_NAME_LENGTH


def _meta_victims(victims: Json) -> Json:
    uids = [text(_arguments(pod), "uid") or text(pod, "metadata", "uid") for pod in items(victims, "pods")]
    violations = victims.get("numpdbviolations") or 0
    if not (all(uids) and isinstance(violations, int)):
        raise BadRequest("every victim must have a UID, and NumPDBViolations must be a number")
    return {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}


def _arguments(document: object) -> Json:
    """Go ignores the case of keys, and the scheduler has sent them both ways over the years."""
    return {key.lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
