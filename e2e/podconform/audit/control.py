"""A control where webhooks cannot be bypassed: the same spec as a template, which the same feature gates prune."""

import json
from collections.abc import Sequence

from podconform.audit.pods import NAME, PLAIN_POD, within_policy
from podconform.common.objects import Json, merge_values
from podconform.engine.fields import Fields
from podconform.engine.senders import ApiSender
from podconform.kube.api import Api, ApiError
from podconform.review.hooks import Hook, intercepts

# Kubernetes' own `edit` role may create a Job, but no PodTemplate.
_CARRIERS = {"PodTemplate": ("", "podtemplates"), "Job": ("batch", "jobs")}


class TemplateControl:
    def __init__(self, api: Api, namespace: str, hooks: Sequence[Hook]) -> None:
        """Raises ApiError when the namespace takes neither kind."""
        self._api, self._namespace = api, namespace

        def watchers(kind: str) -> list[Hook]:
            return [hook for hook in hooks if intercepts(hook.entry, "CREATE", *_CARRIERS[kind], namespaced=True)]

        errors = []
        for self._kind in sorted(_CARRIERS, key=lambda kind: bool(watchers(kind))):
            try:
                self(within_policy(PLAIN_POD))
                self.watchers = watchers(self._kind)  # they could damage the control as they do the pod
                return
            except ApiError as error:
                errors.append(error)
        raise ApiError(errors[0].status, f"a control needs a dry run of a PodTemplate or a Job: {errors[0]}")

    def __call__(self, pod: Json) -> Json:
        metadata = {key: value for key, value in pod["metadata"].items() if key in ("labels", "annotations")}
        template = {"metadata": metadata, "spec": pod["spec"]}
        if self._kind == "PodTemplate":
            return pod | {"spec": self._create({"apiVersion": "v1", "template": template})["template"]["spec"]}
        template = merge_values(template, {"spec": {"restartPolicy": "OnFailure"}})  # a Job cannot have `Always`
        spec = self._create({"apiVersion": "batch/v1", "spec": {"template": template}})["spec"]["template"]["spec"]
        return pod | {"spec": spec | {"restartPolicy": pod["spec"].get("restartPolicy") or "Always"}}

    def _create(self, obj: Json) -> Json:
        carrier = obj | {"kind": self._kind, "metadata": {"generateName": f"{NAME}-"}}
        return self._api.create(carrier, self._namespace, dry_run=True)


class TemplateSender(ApiSender):
    """Through every webhook of a live cluster. Nobody has said what they own."""

    def __init__(self, api: Api, fields: Fields, control: TemplateControl, denies: Sequence[str]) -> None:
        super().__init__("", (), api, denies)
        self.fields, self._control = fields, control
        self._controls: dict[str, Json] = {}  # each direct call asks again

    def control(self, pod: Json) -> Json:
        if (key := json.dumps(pod)) not in self._controls:
            self._controls[key] = self._control(pod)
        return self._controls[key]
