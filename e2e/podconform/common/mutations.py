"""What a report holds of the change to each trigger. Its values are masked already."""

from dataclasses import dataclass, field
from enum import StrEnum

from podconform.common.free_text import MASK

VARIES = "[varies]"  # between answers for one pod, and not just by a time or a random name
CUT = "[cut]"


class Answer(StrEnum):
    ADMITTED = "admitted"
    DENIED = "denied"  # by the webhook
    REFUSED = "refused"  # by the API server, for what the webhook made of it
    UNKNOWN = "unknown"  # a call failed, the answers disagree, or the pod is not valid even with no webhook


@dataclass(frozen=True)
class Line:
    """One field that was changed. A value is JSON, or empty where the field is absent."""

    path: str
    before: str
    after: str
    digest: str = ""  # keyed, of the path and the new value with nothing redacted

    @property
    def is_hidden(self) -> bool:
        return any(mark in text for mark in (MASK, CUT) for text in (self.path, self.after))

    @property
    def varies(self) -> bool:
        return self.after == VARIES


@dataclass
class Mutation:
    name: str  # the words for the pod
    pod: str  # a digest of the pod without its free text
    pod_digest: str  # keyed, of the whole pod
    namespace: str  # its labels, or its name if no API server was in the path
    answer: Answer
    lines: list[Line] = field(default_factory=list)
    lines_left_out: int = 0  # all of them or none
    digest: str = ""  # keyed, of all lines; empty if one of them varies

    @property
    def title(self) -> str:
        return f"{self.name} (namespace: {self.namespace})" if self.namespace else self.name

    @property
    def is_changed(self) -> bool:
        return bool(self.lines or self.lines_left_out)


@dataclass
class Mutations:
    key: str  # tells whether two reports' digests can be compared
    direct: bool = False  # no API server was in the path
    pods: list[Mutation] = field(default_factory=list)
    pods_left_out: int = 0
