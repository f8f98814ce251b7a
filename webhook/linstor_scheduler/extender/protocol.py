"""kube-scheduler's extender protocol. Nodes come as names or as whole objects, and go back the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from linstor_scheduler.errors import BadRequest
from linstor_scheduler.extender.nodes import Node
from linstor_scheduler.raw import Json, text


@dataclass(frozen=True)
class Question:
    pod: Json
    names: list[str]
    objects: list[Json] | None  # None with `nodeCacheCapable: true`

    @classmethod
    def parse(cls, document: object) -> "Question":
        # Go ignores the case of keys, and the scheduler has sent them both ways over the years.
        arguments = {key.lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
        pod, names, nodes = arguments.get("pod"), arguments.get("nodenames"), arguments.get("nodes")
        if not isinstance(pod, dict):
            raise BadRequest("Pod is missing")
        objects = None
        if names is None:
            objects = (nodes.get("items") or []) if isinstance(nodes, dict) else None
            if not isinstance(objects, list):
                raise BadRequest("neither NodeNames nor Nodes.items is given")
            names = [text(node, "metadata", "name") for node in objects]
        if not (isinstance(names, list) and all(isinstance(name, str) and name for name in names)):
            raise BadRequest("every node must have a name")
        return cls(pod, names, objects)

    @property
    def pod_name(self) -> str:
        return f"{text(self.pod, 'metadata', 'namespace')}/{text(self.pod, 'metadata', 'name')}"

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
