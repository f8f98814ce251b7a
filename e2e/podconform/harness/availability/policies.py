"""What the API server's own rules say about a release's pods. All of it is dry runs."""

import re

from podconform.cluster.api import Api, ApiError
from podconform.core.errors import Inconclusive
from podconform.core.objects import Json
from podconform.harness.sandbox import Sandbox

WARN_UNLESS_RESTRICTED = {"pod-security.kubernetes.io/warn": "restricted"}


def security_violations(sandbox: Sandbox, pod: Json) -> list[str]:
    """Pod Security admission's warnings about a pod or template, by the labels of the sandbox."""
    template = {"metadata": {"annotations": pod["metadata"].get("annotations")}, "spec": pod["spec"]}
    body = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "judged"}, "template": template}
    path = sandbox.api.path("PodTemplate", None, sandbox.namespace)
    warnings = sandbox.api.request("POST", path, body, query={"dryRun": "All"}).warnings
    return [found[0].replace('\\"', '"') for text in warnings if (found := re.search(r'would violate.*(?="$)', text))]


def without_account(trigger: Json) -> Json:
    """For a namespace that lacks the target's `manifests`, where a pod that names their account is invalid."""
    spec = {key: value for key, value in trigger.get("spec", {}).items() if not key.startswith("serviceAccount")}
    return trigger | {"spec": spec}


def refusal_of(api: Api, pod: Json, namespace: str) -> str | None:
    """Why a webhook keeps this pod from being created, if one does."""
    try:
        api.create(pod, namespace, dry_run=True)
    except ApiError as error:
        if "webhook" in str(error):
            return str(error)
        if error.status in (400, 403, 404, 422):
            raise Inconclusive(f"the target's trigger is not valid in {namespace}: {error}") from None
        raise
    return None
