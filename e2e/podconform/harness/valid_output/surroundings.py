"""What a check's namespace is given before its pods are sent. None of it needs a controller."""

from podconform.cluster.api import ApiError
from podconform.cluster.waiting import eventually, expect
from podconform.core.errors import precondition
from podconform.core.objects import Json, dig, name_of
from podconform.core.valid_output.values import LONGEST_SUBDOMAIN, dns_name
from podconform.harness.admission import Admission
from podconform.harness.field_sweep import is_about_the_pod


def enforce_restricted(admission: Admission) -> None:
    api = admission.environment.api
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch(api.get("Namespace", admission.sandbox.namespace), {"metadata": {"labels": labels}})
    _await_refusal(admission, 'PodSecurity "restricted')


def enforce_quota(admission: Admission, on: str) -> None:
    """`on` is `requests` or `limits`. The quota is so roomy that it only makes every container state them."""
    hard = {f"{on}.cpu": "1M", f"{on}.memory": "1Ei"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": on}, "spec": {"hard": hard}}
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}  # admission reads only the status
    admission.environment.api.patch(admission.sandbox.create(quota), {"status": status}, subresource="status")
    _await_refusal(admission, "must specify")


def longest_account(admission: Admission) -> str:
    """A copy of the first trigger's ServiceAccount, whose annotations may be what the webhook goes by."""
    original = dig(admission.environment.target.mutated_pods[0], "spec", "serviceAccountName", default="default")
    found = admission.environment.api.find("ServiceAccount", original, admission.sandbox.namespace)
    metadata = {key: dig(found, "metadata", key) for key in ("labels", "annotations")}
    metadata["name"] = dns_name("account", LONGEST_SUBDOMAIN)
    return name_of(admission.sandbox.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))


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
