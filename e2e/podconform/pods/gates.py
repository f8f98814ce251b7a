"""The Pod fields that a stock cluster drops until their feature gate is on by default."""

import itertools

from podconform.pods.schema import POD, FieldPath, builtin_schema

# By the end of the field's path: the first minor that keeps it. Older ones than 1.30 are left out.
_ON_FROM = {
    "appArmorProfile": 30,
    "sleep": 30,
    "matchLabelKeys": 31,
    "mismatchLabelKeys": 31,
    "recursiveReadOnly": 31,
    "hostUsers": 33,
    "procMount": 33,
    "resizePolicy": 33,
    "seLinuxChangePolicy": 33,
    "supplementalGroupsPolicy": 33,
    "resourceClaims": 34,
    "resources.claims": 34,
    "volumeAttributesClassName": 34,
    "fileKeyRef": 35,
    "hostnameOverride": 35,
    "restartPolicyRules": 35,
    "volumes.image": 35,
}
_ON_FROM_BY_PATH: dict[FieldPath, int] = {("spec", "resources"): 34}
_KNOWN_UP_TO = 36
_STILL_OFF = ("clusterTrustBundle", "podCertificate", "schedulingGroup", "stopSignal")
LATER = _KNOWN_UP_TO + 1  # stands for "then, at the earliest"


def switched_on_in(path: FieldPath) -> int:
    """The first minor that keeps this field by default, with all above it. 0 if every one that we test does."""
    field, minors = POD, [_ON_FROM_BY_PATH.get(path[:2], 0)]
    for parent, name in itertools.pairwise(("", *path)):
        field = builtin_schema().child(field.item if field.shape == "list" else field, name)
        is_off = name in _STILL_OFF or (field.since or 0) > _KNOWN_UP_TO
        minors.append(LATER if is_off else _ON_FROM.get(name) or _ON_FROM.get(f"{parent}.{name}", 0))
    return max(minors)
