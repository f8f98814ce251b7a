"""What a check's namespace is given before its pods are sent. None of it needs a controller."""

from podconform.cluster.api import ApiError
from podconform.cluster.waiting import eventually, expect
from podconform.core.errors import precondition
from podconform.core.objects import Json, name_of
from podconform.harness.admission import Admission
from podconform.harness.field_sweep import is_about_the_pod

_ROOMY = {"requests.cpu": "1M", "requests.memory": "1Ei"}  # it only makes every container state its requests


def enforce_restricted(admission: Admission) -> None:
    api = admission.environment.api
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch(api.get("Namespace", admission.sandbox.namespace), {"metadata": {"labels": labels}})
    _await_refusal(admission, 'PodSecurity "restricted')


def enforce_quota(admission: Admission) -> None:
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "requests"}, "spec": {"hard": _ROOMY}}
    status = {"hard": _ROOMY, "used": dict.fromkeys(_ROOMY, "0")}  # admission reads only the status
    admission.environment.api.patch(admission.sandbox.create(quota), {"status": status}, subresource="status")
    _await_refusal(admission, "must specify")


def job_owners(admission: Admission) -> list[Json]:
    """A reference to a suspended Job, as a webhook may look a pod's owner up. Empty if a policy refuses the Job."""
    spec = admission.environment.examples.pod("plain")["spec"] | {"restartPolicy": "Never"}
    kind = {"apiVersion": "batch/v1", "kind": "Job"}
    try:
        job = admission.sandbox.create(
            kind | {"metadata": {"name": "job"}, "spec": {"suspend": True, "template": {"spec": spec}}}
        )
    except ApiError as error:
        if not is_about_the_pod(error):
            raise
        return []
    return [kind | {"name": name_of(job), "uid": job["metadata"]["uid"], "controller": True}]


@precondition()
def _await_refusal(admission: Admission, words: str) -> None:
    """A policy takes a moment to reach admission, and until then every pod would pass."""
    pod = admission.environment.examples.pod("plain")

    def refused() -> None:
        try:
            admission.sender.control(pod | {"metadata": {"name": "marker", "namespace": admission.sandbox.namespace}})
        except ApiError as error:
            expect(words in str(error), str(error))
        else:
            raise AssertionError("a pod that breaks it is admitted")

    eventually("the namespace's policy to take effect", refused, timeout=10)
