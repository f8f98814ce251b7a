"""Paths sent, out of the paths in a schema."""

from podconform.core.objects import Json
from podconform.core.pods.schema import FieldPath, PodSchema


class Coverage:
    """Counted from the pods themselves, never from what the generator meant to put in them."""

    def __init__(self, schema: PodSchema) -> None:
        self._schema = schema
        self.all = {path for path, _ in schema.walk()}
        self.sent: set[FieldPath] = set()

    def add(self, pod: Json) -> None:
        self.sent |= self._schema.paths_in(pod)

    @property
    def missing(self) -> list[str]:
        """Dotted paths, without those whose parent is missing too."""
        missing = self.all - self.sent
        return sorted(".".join(path) for path in missing if path[:-1] not in missing)

    def __str__(self) -> str:
        return f"{len(self.sent)} of {len(self.all)} field paths ({100 * len(self.sent) // len(self.all)}%)"
