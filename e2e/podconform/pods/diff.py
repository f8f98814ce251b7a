"""What differs between the pod that was sent and the one that came back."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from podconform.common.objects import Json, dig
from podconform.pods.changes import Change, Kind, Place
from podconform.pods.decoding import amount_of, is_zero
from podconform.pods.schema import POD, SERVER_METADATA, Field, builtin_schema

_RANDOM_SUFFIX = "[bcdfghjklmnpqrstvwxz2456789]{5}"
_TOKEN_VOLUME = re.compile(f"kube-api-access-{_RANDOM_SUFFIX}")

_MAX_COMPARISONS = 10_000  # past this, changed items with no merge key show as removed and added


def canonical_pod(pod: Json) -> Json:
    result: Json = _canonical({key: value for key, value in pod.items() if key != "status"}, POD)
    prefix, name = dig(result, "metadata", "generateName"), dig(result, "metadata", "name")
    if prefix and re.fullmatch(re.escape(str(prefix)[:58]) + _RANDOM_SUFFIX, str(name)):
        del result["metadata"]["name"]
    spec = result.get("spec")
    if isinstance(spec, dict):
        if alias := spec.pop("serviceAccount", None):  # the server keeps it equal to the newer field
            spec.setdefault("serviceAccountName", alias)
        if spec.get("securityContext") == {}:  # the server's default
            del spec["securityContext"]
    return result


def _canonical(value: Any, field: Field) -> Any:
    if isinstance(value, list):
        return [_canonical(item, field.item) for item in value]
    if not isinstance(value, dict):
        return str(value) if field.type == "quantity" and type(value) in (int, float) else value
    if field.shape == "map":
        return {key: "" if item is None else _canonical(item, field.item) for key, item in value.items()}
    result, schema = {}, builtin_schema()
    for key, item in value.items():
        child = schema.child(field, key)
        if field.type == "ObjectMeta" and key in SERVER_METADATA:
            continue
        # Most values are plain text, and a probe spends much of its time here.
        is_text = type(item) is str and item and child.type != "quantity"
        if is_text or not _means_absent(item := _canonical(item, child), child):
            result[key] = item
    if field.type in ("Volume", "VolumeMount") and _TOKEN_VOLUME.fullmatch(str(result.get("name"))):
        result["name"] = "kube-api-access"
    return result


def _means_absent(value: Any, field: Field) -> bool:
    if value is None or value == []:
        return True
    if field.pointer:
        return False
    return is_zero(value) if field.type == "quantity" and field.shape == "one" else not value


def diff_pods(sent: Json, stored: Json) -> list[Change]:
    """List items are paired by merge key. Indexes are those of `sent`, except for an added item."""
    return list(_diff(canonical_pod(sent), canonical_pod(stored), POD, Place()))


def _diff(before: Any, after: Any, field: Field, place: Place) -> Iterator[Change]:
    if before == after and repr(before) == repr(after):  # to Python, False equals 0
        return
    # An absent list, map or embedded struct is an empty one, so each of its entries is a change of its own.
    if field.shape != "one" or (not field.pointer and field.type in builtin_schema().types):
        empty: Any = [] if field.shape == "list" else {}
        before, after = empty if before is None else before, empty if after is None else after
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = place.map_key(key) if field.shape == "map" else place.field(key)
            yield from _diff(before.get(key), after.get(key), builtin_schema().child(field, key), inner)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _diff_lists(before, after, field, place)
    elif not _equal(before, after, field):
        kind = Kind.ADDED if before is None else Kind.REMOVED if after is None else Kind.CHANGED
        yield Change(place, kind, before, after)


def _equal(before: Any, after: Any, field: Field) -> bool:
    if field.type == "quantity" and amount_of(before) is not None:
        return amount_of(before) == amount_of(after)
    return bool(before == after) and isinstance(before, bool) == isinstance(after, bool)


def _diff_lists(before: list[Any], after: list[Any], field: Field, place: Place) -> Iterator[Change]:
    key = field.merge_key or "name"
    if not all(isinstance(item, dict) and (field.merge_key or key in item) for item in before + after):
        key = ""
    pairs = _pair(before, after, key)

    def name(items: list[Any], index: int) -> str | None:
        return str(items[index].get(key, "")) if key else None

    for index, item in enumerate(before):
        twin = after[pairs[index]] if index in pairs else None
        yield from _diff(item, twin, field.item, place.item(index, name(before, index)))
    for index in sorted(set(range(len(after))) - set(pairs.values())):
        yield Change(place.item(index, name(after, index)), Kind.ADDED, None, after[index])
    was, now = sorted(pairs), sorted(pairs, key=pairs.__getitem__)
    if was != now:
        names = [name(before, index) or item for index, item in enumerate(before)]
        yield Change(place, Kind.REORDERED, [names[index] for index in was], [names[index] for index in now])


def _pair(before: list[Any], after: list[Any], key: str) -> dict[int, int]:
    """Each item's index in `after`: equal items first, then those with the same merge key or much the same content."""
    pairs: dict[int, int] = {}
    _pair_by(lambda item: json.dumps(item, sort_keys=True), before, after, pairs)
    if key:
        _pair_by(lambda item: repr(item.get(key)), before, after, pairs)
    elif (len(before) - len(pairs)) * (len(after) - len(pairs)) <= _MAX_COMPARISONS:
        free = sorted(set(range(len(after))) - set(pairs.values()))
        for index in sorted(set(range(len(before))) - set(pairs)):
            likeness = {other: _likeness(before[index], after[other]) for other in free}
            if likeness and max(likeness.values()) >= 0.5:
                pairs[index] = max(likeness, key=likeness.__getitem__)
                free.remove(pairs[index])
    return pairs


def _pair_by(identity: Callable[[Any], str], before: list[Any], after: list[Any], pairs: dict[int, int]) -> None:
    free = defaultdict(list)
    for index in sorted(set(range(len(after))) - set(pairs.values())):
        free[identity(after[index])].append(index)
    last = -1
    for index, item in enumerate(before):
        if index not in pairs and (twins := free[identity(item)]):
            # Among equals, such as a repeated flag, the one that keeps the order is meant.
            pairs[index] = next((twin for twin in twins if twin > last), twins[0])
            twins.remove(pairs[index])
        last = pairs.get(index, last)


def _likeness(before: Any, after: Any) -> float:
    """From 0 to 1. An item that only lost or gained fields scores over a half."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return 0
    old, new = dict(_scalars(before)), dict(_scalars(after))
    shared = old.keys() & new.keys()
    same = sum(old[at] == new[at] for at in shared)
    if not shared:
        return 0.5 if not after else 0
    return same / len(shared) * (0.75 + 0.25 * len(shared) / len(old | new))


def _scalars(value: Any, at: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _scalars(child, f"{at}/{step}")
    else:
        yield at, value
