"""The AdmissionReview protocol: which reviews are well formed, which concern us, and the plain answer."""

from typing import NamedTuple

from linstor_scheduler.errors import BadRequest
from linstor_scheduler.raw import Json, field, text
from linstor_scheduler.storage import VOLUME_FIELDS

VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")
MAX_UID_LENGTH = 1024  # it is sent back, and a TLS connection's buffer stays as large as its largest answer

# All that the webhook reads of a review, as `bounded_json.Fields`.
FIELDS: Json = {
    "apiVersion": True,
    "kind": True,
    "request": {
        **dict.fromkeys(("uid", "kind", "resource", "subResource", "operation", "namespace"), True),
        "object": {
            "metadata": {"name": True, "generateName": True, "namespace": True},
            "spec": {"nodeName": True, "schedulerName": True, "volumes": [VOLUME_FIELDS]},
        },
    },
}


class Review(NamedTuple):
    api_version: str
    uid: str
    namespace: str
    new_pod: Json | None  # None unless the request creates a pod

    @classmethod
    def parse(cls, document: object) -> "Review":
        request = field(document, "request")
        if not text(request, "uid"):
            raise BadRequest("not an AdmissionReview: request.uid is missing")
        if len(request["uid"]) > MAX_UID_LENGTH:
            raise BadRequest(f"request.uid is longer than {MAX_UID_LENGTH} characters")
        api_version = field(document, "apiVersion") or VERSIONS[0]
        if api_version not in VERSIONS or field(document, "kind") not in (None, "AdmissionReview"):
            raise BadRequest(f"not an AdmissionReview of {' or '.join(VERSIONS)}")
        pod = None
        if _creates_pod(request):
            pod = request.get("object")
            if not isinstance(pod, dict):
                raise BadRequest("request.object is not a pod")
        return cls(api_version, request["uid"], text(request, "namespace") or text(pod, "metadata", "namespace"), pod)

    @property
    def spec(self) -> Json:
        spec = field(self.new_pod, "spec")
        return spec if isinstance(spec, dict) else {}

    @property
    def pod_name(self) -> str:
        metadata = field(self.new_pod, "metadata")
        return f"{self.namespace[:253]}/{(text(metadata, 'name') or text(metadata, 'generateName'))[:253]}"

    def admit_unchanged(self, warning: str = "") -> Json:
        response: Json = {"uid": self.uid, "allowed": True}
        if warning:
            response["warnings"] = [warning]
        return {"apiVersion": self.api_version, "kind": "AdmissionReview", "response": response}


def _creates_pod(request: Json) -> bool:
    if request.get("operation") != "CREATE" or request.get("subResource"):
        return False
    if kind := request.get("kind"):
        return text(kind, "kind") == "Pod" and not text(kind, "group")
    return text(request, "resource", "resource") == "pods" and not text(request, "resource", "group")
