"""The extensions that ship with the suite. Like entry points, they are only named here, and loaded on demand."""

from dataclasses import dataclass

from podconform.core.versions import Feature


@dataclass(frozen=True)
class Bundled:
    name: str  # its package below `podconform`, and the prefix of its placeholders
    feature: Feature  # it is set up for a target that claims this
    placeholders: tuple[str, ...]

    @property
    def plugin(self) -> str:
        """The module with its fixtures, and its `Extension` under the name `Setup`."""
        return f"podconform.{self.name}.plugin"


EXTENSIONS = (Bundled("linstor", Feature.LINSTOR_SCHEDULING, ("linstor.endpoint",)),)
