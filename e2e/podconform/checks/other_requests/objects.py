"""Requests about workloads and other objects. A workload's template is judged as a pod is."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

from podconform import CONTROL_MANAGER, Fate, Inconclusive, Json, dig, expect
from podconform.checks.other_requests.requests import Case, OtherRequests, Send
from podconform.engine.fields import FieldCoverage, too_few_fields
from podconform.engine.senders import Detour
from podconform.engine.sweep import FieldSweep, with_other_values
from podconform.kube.api import FIELD_MANAGER
from podconform.pods.changes import Change
from podconform.pods.diff import diff_pods
from podconform.pods.generation.bisection import Batch
from podconform.pods.generation.crowd import pod_with_shared_keys
from podconform.pods.ownership import unowned
from podconform.pods.workloads import OTHER_RESOURCES, WORKLOAD_KINDS, WORKLOADS, Resource

_LABEL = {"metadata": {"labels": {"podconform.io/sample": "changed"}}}
_RESTART = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "2030-01-02T03:04:05Z"}}}
_SUBRESOURCES: dict[str, Json] = {"scale": {"spec": {"replicas": 0}}, "status": {"status": {}}}


class ObjectRequests:
    def __init__(self, requests: OtherRequests) -> None:
        self._requests, self._api, self._target = requests, requests.api, requests.target
        self._mutated: set[Resource] = set()
        self._shortfalls: list[str] = []
        self._skips_dry_runs = False

    def write(self, resources: Iterable[Resource]) -> None:
        """Creates each, and updates one that is older than the webhook."""
        creations: dict[str, Case] = {}
        updates: dict[str, Case] = {}
        for resource in resources:
            for which, trigger in self._triggers().items():
                name = f"{resource.kind} {which}"
                if self._matches("CREATE", resource):
                    creations[f"creating a {name}"] = partial(self._creating, resource, trigger)
                    if resource.newer:
                        newer = resource.with_newer_fields()
                        creations[f"creating a {name} and newer fields"] = partial(self._creating, newer, trigger)
                if self._matches("UPDATE", resource):
                    patching = partial(self._patching, resource, trigger)
                    updates[f"changing a label of an older {name}"] = partial(patching, _LABEL)
                    if resource.template_at and resource.kind != "Job":
                        updates[f"restarting an older {name}"] = partial(patching, resource.around(_RESTART))
        self._requests.send("CREATE", creations)
        self._requests.send("UPDATE", updates)

    def sweep_templates(self) -> None:
        """After `write`. Every kind gets the first trigger; the first kind also gets the others, and updates."""
        created = [kind for kind in WORKLOADS if self._matches("CREATE", kind)]
        # A Job's template cannot be replaced.
        updated = [kind for kind in WORKLOADS if self._matches("UPDATE", kind) and kind.kind != "Job"]
        if self._requests.trials.reasons(Fate.REFUSED, Fate.UNANSWERED) or not (created or updated):
            return
        _ = self._batches
        triggers = list(self._triggers().items())
        for operation, kinds in (("CREATE", created), ("UPDATE", updated)):
            cases: dict[str, Case] = {}
            for kind in kinds:
                is_swept = operation == "UPDATE" and kind in created
                count = (1 if is_swept else len(triggers)) if kind is kinds[0] else (0 if is_swept else 1)
                for which, trigger in triggers[:count]:
                    words = f"{'creating' if operation == 'CREATE' else 'updating'} a {kind.kind} {which}"
                    cases[f"{words} and generated fields"] = partial(self._sweeping, operation, kind, trigger, words)
            self._requests.send(operation, cases)

    def expect_enough(self) -> None:
        """After `conclude`: the sweeps must have covered enough, and a webhook for workloads alone must have acted."""
        if self._target.mutated_pods and not self._requests.subject.for_new_pods():
            expect(self._mutated, f"{self._requests.sender.webhook} changed no workload that should trigger it")
        if self._shortfalls:
            raise Inconclusive(self._shortfalls[0])

    def kinds_never_seen(self) -> list[str]:
        """Of the workloads that people write."""
        usual = [kind for kind in WORKLOADS if kind.kind in (*WORKLOAD_KINDS, "Job")]
        return [kind.kind for kind in usual if not self._matches("CREATE", kind)]

    def delete(self) -> None:
        resources = [resource for resource in (*WORKLOADS, *OTHER_RESOURCES) if self._matches("DELETE", resource)]
        self._requests.send("DELETE", {f"deleting a {kind.kind}": partial(self._deleting, kind) for kind in resources})

    def use_subresources(self) -> None:
        cases: dict[str, Case] = {
            f"{name} of a {kind.kind}": partial(self._patching, kind, self._requests.trigger, change, subresource)
            for kind in (*WORKLOADS, *OTHER_RESOURCES)
            for subresource, change in _SUBRESOURCES.items()
            if self._requests.matches("UPDATE", name := f"{kind.plural}/{subresource}", kind.group)
            and name in self._requests.served(kind.api_version)
        }
        self._requests.send("UPDATE", cases)

    def note_untried(self) -> None:
        known = {"*", "pods", *(resource.plural for resource in (*WORKLOADS, *OTHER_RESOURCES))}
        rules = [rule for webhook in self._requests.webhooks for rule in webhook.get("rules") or []]
        if untried := sorted({name for rule in rules for name in rule["resources"] if name.split("/")[0] not in known}):
            self._requests.findings.note(f"Not tested, as the suite has no such object: {', '.join(untried)}.")

    def _matches(self, operation: str, resource: Resource) -> bool:
        return self._requests.matches(operation, resource.plural, resource.group)

    def _triggers(self) -> dict[str, Json]:
        mutated = self._target.mutated_pods
        triggers = {f"with trigger {n}" if mutated[1:] else "with the trigger": pod for n, pod in enumerate(mutated, 1)}
        return triggers | {"with no trigger": self._requests.no_trigger}

    @cached_property
    def _batches(self) -> list[Batch]:
        """The fields that are valid in a pod, found once for all kinds."""
        sender, base = self._requests.sender, self._requests.pod({})
        return FieldSweep(sender, base).valid(with_other_values(sender, base)).kept

    def _older(self, resource: Resource, trigger: Json) -> Json:
        return self._requests.sandbox.create(resource.object_for(self._requests.pod(trigger)), manager=CONTROL_MANAGER)

    def _creating(self, resource: Resource, trigger: Json) -> Send:
        pod = self._requests.pod(trigger)
        obj = resource.object_for(pod_with_shared_keys(pod))
        control = self._api.create(obj, dry_run=True, manager=CONTROL_MANAGER)

        def send() -> list[Change]:
            dry, stored = self._api.create(obj, dry_run=True), self._requests.sandbox.create(obj)
            if diff_pods(control, stored):
                self._mutated.add(resource)
                if not diff_pods(control, dry):
                    self._skips_dry_runs = True
            return self._damage(resource, control, stored)

        return send

    def _patching(self, resource: Resource, trigger: Json, change: Json, subresource: str = "") -> Send:
        patch = partial(self._requests.patch, self._older(resource, trigger), change, subresource, style="merge")
        control = patch(control=True)
        return lambda: self._damage(resource, control, patch())

    def _deleting(self, resource: Resource) -> Send:
        path = self._api.path_of(self._older(resource, self._requests.trigger))

        def send() -> list[Change]:
            self._api.request("DELETE", path, {"propagationPolicy": "Background"})
            return []

        return send

    def _damage(self, resource: Resource, control: Json, stored: Json) -> list[Change]:
        changes = diff_pods(resource.pod_in(control), resource.pod_in(stored))
        lost = resource.lost_around_template(control, stored)
        return unowned(changes, self._requests.owns) + unowned(lost, self._target.owns)

    def _sweeping(self, operation: str, kind: Resource, trigger: Json, words: str) -> Send:
        requests, base = self._requests, self._requests.pod(trigger)
        if self._skips_dry_runs and not requests.environment.is_disposable:
            raise Inconclusive(f"{requests.sender.webhook} skips dry runs, and this cluster is not the suite's own")
        write = self._creator(kind) if operation == "CREATE" else self._updater(kind, base)
        control, admit = partial(write, CONTROL_MANAGER, True), partial(write, FIELD_MANAGER, not self._skips_dry_runs)
        fields = requests.sender.fields

        def send() -> list[Change]:
            is_mutated = bool(diff_pods(control(base), admit(base)))
            sweeper = FieldSweep(Detour(requests.sender, control, admit), base)
            sweep = sweeper.run(
                (lambda result: bool(result.changes)) if is_mutated else None, self._batches, parents=True
            )
            requests.swept += sweep.results
            requests.trials += sweep.trials(lambda groups: f"{words} and {', '.join(fields.paths_of(groups))}")
            coverage = FieldCoverage(fields, [result for result in sweep.results if result.changes or not is_mutated])
            if shortfall := too_few_fields(coverage.share, coverage):
                self._shortfalls.append(f"in {words}, {shortfall}")
            return [change for result in sweep.results for change in result.damage]

        return send

    def _creator(self, kind: Resource) -> Callable[[str, bool, Json], Json]:
        def create(manager: str, dry_run: bool, pod: Json) -> Json:
            stored = self._api.create(kind.object_for(pod), dry_run=dry_run, manager=manager)
            if not dry_run:
                self._api.delete(stored, grace_seconds=0)
            return kind.pod_in(stored)

        return create

    def _updater(self, kind: Resource, base: Json) -> Callable[[str, bool, Json], Json]:
        older = self._requests.sandbox.create(kind.object_for(base), manager=CONTROL_MANAGER)

        def update(manager: str, dry_run: bool, pod: Json) -> Json:
            template = dig(kind.object_for(pod), *kind.template_at)
            change = [{"op": "replace", "path": "/" + "/".join(kind.template_at), "value": template}]
            how = {"style": "json", "fieldManager": manager, "dryRun": "All" if dry_run else ""}
            return kind.pod_in(self._requests.patch(older, change, "", control=False, **how))

        return update
