"""Which changes to a pod of the sweep are losses. The API server is asked for its defaults."""

from collections.abc import Sequence
from functools import partial

from podconform.audit.pods import losses
from podconform.audit.rewrites import is_rewrite
from podconform.core.objects import Json
from podconform.core.pods.changes import Change, Kind
from podconform.core.pods.defaults import SPEC_DEFAULTS
from podconform.core.pods.ownership import unowned
from podconform.harness.result import AdmissionResult
from podconform.harness.senders import Sender
from podconform.harness.server_defaults import default_at, value_at


class LossFinder:
    def __init__(self, owns: Sequence[str] = ()) -> None:
        self._owns = owns
        self._defaults: dict[tuple[str, ...], object] = {}
        self.rewritten: set[str] = set()  # the paths of the changes that were taken for deliberate
        self.allowed: set[str] = set()  # and of the losses that `owns` excused

    def losses(self, sender: Sender, result: AdmissionResult, base: Json, *, direct: bool = False) -> list[Change]:
        """`base` is the pod without generated fields. After a `direct` call no API server puts defaults back."""
        found, changes, is_default = [], result.changes, partial(self._is_default, sender, result.control)
        for change in losses(changes, lambda change: is_default(change, change.after)):
            if direct and change.kind == Kind.REMOVED and is_default(change, change.before):
                continue
            if is_rewrite(change, changes, result.control, result.stored, base):
                self.rewritten.add(change.path)
            elif unowned([change], self._owns):
                found.append(change)
            else:
                self.allowed.add(change.path)
        return found

    def _is_default(self, sender: Sender, control: Json, change: Change, value: object) -> bool:
        location = change.place.location
        if location[-2:-1] == ("requests",):  # a pod with none gets its limits, and a template does not
            return bool(value_at(control, (*location[:-2], "limits", location[-1])) == value)
        if len(location) == 2 and SPEC_DEFAULTS.get(str(location[1])) == value:
            return True
        key = (*change.field_path, repr(value))
        if key not in self._defaults:
            self._defaults[key] = default_at(sender, control, location)
        return bool(self._defaults[key] == value)
