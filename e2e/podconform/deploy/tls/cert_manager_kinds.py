"""The stand-in's definitions. With these the API server refuses what cert-manager's own webhook would."""

from cryptography.x509.oid import ExtendedKeyUsageOID, ObjectIdentifier

from podconform.common.objects import Json

GROUP = "cert-manager.io"
# cert-manager's words for them, to `cryptography`'s.
KEY_USAGES = {
    **dict.fromkeys(("signing", "digital signature"), "digital_signature"),
    **{word: word.replace(" ", "_") for word in ("content commitment", "key encipherment", "key agreement")},
    **{word: word.replace(" ", "_") for word in ("data encipherment", "crl sign", "encipher only", "decipher only")},
    "cert sign": "key_cert_sign",
}
EXTENDED_USAGES = {
    "any": ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE,
    "server auth": ExtendedKeyUsageOID.SERVER_AUTH,
    "client auth": ExtendedKeyUsageOID.CLIENT_AUTH,
    "code signing": ExtendedKeyUsageOID.CODE_SIGNING,
    **dict.fromkeys(("email protection", "s/mime"), ExtendedKeyUsageOID.EMAIL_PROTECTION),
    "ipsec end system": ObjectIdentifier("1.3.6.1.5.5.7.3.5"),
    "ipsec tunnel": ObjectIdentifier("1.3.6.1.5.5.7.3.6"),
    "ipsec user": ObjectIdentifier("1.3.6.1.5.5.7.3.7"),
    "timestamping": ExtendedKeyUsageOID.TIME_STAMPING,
    "ocsp signing": ExtendedKeyUsageOID.OCSP_SIGNING,
    "microsoft sgc": ObjectIdentifier("1.3.6.1.4.1.311.10.3.3"),
    "netscape sgc": ObjectIdentifier("2.16.840.1.113730.4.1"),
}

_TEXT, _NUMBER, _SWITCH = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_NAME, _DURATION = _TEXT | {"minLength": 1}, _TEXT | {"maxLength": 64}
_LIFETIME = "duration(has(self.duration) ? self.duration : '2160h')"
_NAMES = "commonName", "literalSubject", "dnsNames", "uris", "emailAddresses", "ipAddresses", "otherNames"


def _object(rules: dict[str, str] | None = None, required: tuple[str, ...] = (), **fields: Json) -> Json:
    """`rules` are CEL, each with its message."""
    checks = [{"rule": rule, "message": message} for rule, message in (rules or {}).items()]
    return {"type": "object", "properties": fields, "required": list(required), "x-kubernetes-validations": checks}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _one_of(*words: str) -> Json:
    return _TEXT | {"enum": list(words)}


_KEY = _object(
    {
        "!has(self.size) || self.size == 0 || (has(self.algorithm) && self.algorithm != 'RSA'"
        " ? self.algorithm == 'Ed25519' || self.size in [256, 384, 521] : self.size >= 2048 && self.size <= 8192)": (
            "size must be 2048 to 8192 for RSA, and 256, 384 or 521 for ECDSA"
        )
    },
    algorithm=_one_of("RSA", "ECDSA", "Ed25519"),
    encoding=_one_of("PKCS1", "PKCS8"),
    rotationPolicy=_one_of("Never", "Always"),
    size=_NUMBER,
)
_ISSUER_REFERENCE = _object(
    {
        "(has(self.group) && !(self.group in ['', 'cert-manager.io']))"
        " || !has(self.kind) || self.kind in ['', 'Issuer', 'ClusterIssuer']": "kind must be Issuer or ClusterIssuer"
    },
    ("name",),
    name=_NAME,
    kind=_TEXT,
    group=_TEXT,
)
_STRINGS = {"type": "object", "additionalProperties": _TEXT}
_CERTIFICATE = _object(
    {
        " || ".join(f"(has(self.{key}) && size(self.{key}) > 0)" for key in _NAMES): "needs a commonName or a SAN",
        f"{_LIFETIME} >= duration('1h')": "duration must be at least 1h",
        "!has(self.renewBefore) || duration(self.renewBefore) >= duration('5m')": "renewBefore must be at least 5m",
        f"!has(self.renewBefore) || duration(self.renewBefore) < {_LIFETIME}": "renewBefore must be less than duration",
        "!has(self.renewBefore) || !has(self.renewBeforePercentage)": "renewBefore rules out renewBeforePercentage",
    },
    ("secretName", "issuerRef"),
    secretName=_NAME,
    issuerRef=_ISSUER_REFERENCE,
    commonName=_TEXT | {"maxLength": 64},
    ipAddresses=_list(_TEXT | {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]}),
    duration=_DURATION,
    renewBefore=_DURATION,
    renewBeforePercentage=_NUMBER | {"minimum": 1, "maximum": 99},
    revisionHistoryLimit=_NUMBER | {"minimum": 1},
    privateKey=_KEY,
    usages=_list(_one_of(*KEY_USAGES, *EXTENDED_USAGES)),
    secretTemplate=_object(labels=_STRINGS, annotations=_STRINGS),
    **dict.fromkeys(("dnsNames", "uris", "emailAddresses"), _list(_TEXT)),
    **dict.fromkeys(("literalSubject", "signatureAlgorithm"), _TEXT),
    **dict.fromkeys(("isCA", "encodeUsagesInRequest"), _SWITCH),
    **dict.fromkeys(("subject", "keystores", "nameConstraints", "renewal"), _ANYTHING),
    **dict.fromkeys(("additionalOutputFormats", "otherNames"), _list(_ANYTHING)),
)
_TYPES = "selfSigned", "ca", "acme", "vault", "venafi"
_ISSUER = _object(
    {f"[{', '.join(f'has(self.{name})' for name in _TYPES)}].exists_one(is_set, is_set)": "needs one type of issuer"},
    (),
    **dict.fromkeys(_TYPES, _ANYTHING),
)


def definitions() -> list[Json]:
    return [
        _definition("Certificate", "Namespaced", _CERTIFICATE),
        _definition("Issuer", "Namespaced", _ISSUER),
        _definition("ClusterIssuer", "Cluster", _ISSUER),
    ]


def _definition(kind: str, scope: str, spec: Json) -> Json:
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": _object(None, ("spec",), spec=spec, status=_ANYTHING)}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    }
