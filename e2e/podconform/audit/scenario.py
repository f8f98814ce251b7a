"""One kind of pod in one namespace of a live cluster, and how it and its control are sent."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from podconform.audit.pace import Pace
from podconform.audit.pods import NAME, PLAIN_POD, within_policy
from podconform.common.objects import Json, merge_values
from podconform.engine.fields import Fields
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import ApiSender, Sender
from podconform.engine.trial import Trials, trial
from podconform.kube.api import Api, ApiError
from podconform.pods.generation.crowd import crowded, pod_with_shared_keys
from podconform.pods.workloads import WORKLOADS, Resource
from podconform.review.hooks import Hook, Namespace, intercepts, sees_new_pods

# Kubernetes' own `edit` role may create a Job, but no PodTemplate.
_CARRIERS = {"PodTemplate": ("", "podtemplates"), "Job": ("batch", "jobs")}


def asks_for(hook: Hook, workload: Resource | None) -> bool:
    """Whether its rules match a new workload of this kind, or with None a new pod."""
    if workload is None:
        return sees_new_pods(hook.entry)
    return intercepts(hook.entry, "CREATE", workload.group, workload.plural, namespaced=True)


def kinds_for(hook: Hook) -> list[Resource | None]:
    """A pod and one workload, where it asks for them: its other kinds have the same template."""
    workloads = [kind for kind in WORKLOADS if asks_for(hook, kind)]
    return [*([None] if asks_for(hook, None) else []), *workloads[:1]]


class TemplateControl:
    def __init__(self, api: Api, pace: Pace, namespace: str, hooks: Sequence[Hook]) -> None:
        """Raises ApiError when the namespace takes neither kind."""
        self._api, self.pace, self._namespace = api, pace, namespace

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
        return self.pace.send(partial(self._api.create, carrier, self._namespace, dry_run=True))


@dataclass(frozen=True)
class Scenario:
    base: str  # the words for the pod, before any label or namespace was chosen for it
    title: str
    namespace: Namespace
    pod: Json
    control: TemplateControl
    last_step: Callable[[Json], Json] = within_policy  # in making each pod
    workload: Resource | None = None  # as whose template the pods are sent

    def finish(self, pod: Json) -> Json:
        pod = self.last_step(pod)
        return self.pod_in(self.workload.object_for(pod)) if self.workload else pod

    def pod_in(self, obj: Json) -> Json:
        if not self.workload:
            return obj
        placed = {key: obj["metadata"][key] for key in ("name", "namespace")}
        return merge_values(self.workload.pod_in(obj), {"metadata": placed})

    def crowded(self, sender: Sender) -> Trials[AdmissionResult]:
        """For the pods with several entries in their lists."""
        pods = {"several entries in each list": crowded(self.pod), "shared keys": pod_with_shared_keys(self.pod)}
        return trial(sender, [(f"a pod with {what}", sender.case(self.finish(pod))) for what, pod in pods.items()])


class TemplateSender(ApiSender):
    """Through every mutator of a live cluster. Nobody has said what they own."""

    def __init__(self, api: Api, fields: Fields, scenario: Scenario, denies: Sequence[str]) -> None:
        super().__init__("", (), api, denies)
        self.fields, self._scenario = fields, scenario
        self._controls: dict[str, Json] = {}  # each direct call asks again

    def control(self, pod: Json) -> Json:
        if (key := json.dumps(pod)) not in self._controls:
            self._controls[key] = self._scenario.control(pod)
        return self._controls[key]

    def admit(self, pod: Json) -> Json:
        scenario = self._scenario
        obj = scenario.workload.object_for(pod) if scenario.workload else pod
        return scenario.pod_in(scenario.control.pace.send(partial(self.api.create, obj, dry_run=True)))
