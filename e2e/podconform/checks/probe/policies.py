"""The `Environment` of `probe --policy`: policies from files, with their bindings and parameters."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from podconform.checks.probe.registered import RegisteredEnvironment, for_any_name
from podconform.checks.probe.registration import Registration
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.cluster.confinement import namespace_named
from podconform.common.documents import read_items
from podconform.common.errors import CannotTell, Inconclusive
from podconform.common.manifests import checked_object, manifest_files
from podconform.common.objects import Json, dig, merge_values, name_of, title_of
from podconform.deploy.bypass import Bypass
from podconform.deploy.installer import as_served
from podconform.deploy.sandbox import Sandbox, create_manifests
from podconform.deploy.sources import DEFINITION
from podconform.deploy.subject import Registered
from podconform.engine.admission import Admission, NotAdmitted
from podconform.engine.set_up import LACKS_AN_OBJECT, expect_owned
from podconform.kube.api import ApiError, kind_of
from podconform.pods.given import GivenPods
from podconform.review.policies import BINDING, POLICY, POLICY_KINDS

_NAMED_BY_PODS = "PriorityClass", "RuntimeClass", "ServiceAccount"
_CONSTRAINTS = {POLICY: "matchConstraints", BINDING: "matchResources"}


def read_policies(paths: Sequence[Path]) -> list[Json]:
    """The policies, their bindings, their parameters, and what those or a pod may need. Other kinds are skipped."""
    documents = [each for path in paths for file in manifest_files(path) for each in read_items(file)]
    objects = []
    for document in (each for each in documents if dig(each.value, "kind") in POLICY_KINDS):
        document.expect_one_meaning("spec")
        objects.append(checked_object(document.value, document))
    policies, files = [obj for obj in objects if obj["kind"] == POLICY], ", ".join(map(str, paths))
    if not policies:
        raise CannotTell(f"{files} holds no {POLICY}")
    names, bound = list(map(name_of, policies)), [dig(o, "spec", "policyName") for o in objects if o["kind"] == BINDING]
    if unbound := [name for name in names if name not in bound]:
        raise CannotTell(f"the policy {unbound[0]} has no {BINDING} in {files}, and without one it does nothing")
    if absent := [name for name in bound if name not in names]:
        raise CannotTell(f"a binding names the policy {absent[0]}, which is not in {files}")
    kinds = [
        *POLICY_KINDS,
        DEFINITION,
        *_NAMED_BY_PODS,
        *(dig(policy, "spec", "paramKind", "kind") for policy in policies),
    ]
    return [checked_object(each.value, each) for each in documents if dig(each.value, "kind", default="") in kinds]


class PolicyEnvironment(RegisteredEnvironment):
    def __init__(
        self,
        cluster: ApiServerOnly,
        files: Sequence[Path],
        objects: Sequence[Json],
        owns: Sequence[str],
        pods: GivenPods,
    ) -> None:
        super().__init__(cluster, ", ".join(map(str, files)), owns, ())
        self._objects, self._pods = objects, pods
        self.registration = Registration((), files[0])
        self.has_only_policies = True

    def start(self) -> None:
        self.start_cluster({})
        objects = as_served(self._objects, self)
        self._create_parameters([obj for obj in objects if obj["kind"] not in POLICY_KINDS], objects)
        self.create_named_objects(self._pods.values())
        stored = [self._create(obj) for obj in objects if obj["kind"] in POLICY_KINDS]
        self.registered = Registered(self.api)
        self.registration = replace(self.registration, hooks=tuple(self.registered.hooks()))
        if not self.registration.leading_hooks:
            raise CannotTell(f"no policy of {self.target.name} matches a new pod or workload")
        for obj in stored:
            if constraints := obj["spec"].get(key := _CONSTRAINTS[obj["kind"]]):
                change = [{"op": "replace", "path": f"/spec/{key}", "value": for_any_name(constraints)}]
                self.api.patch(obj, change, style="json")
        try:
            Bypass(self.registered, for_all=True)  # which waits until they act
        except Inconclusive as error:
            raise CannotTell(f"{error}; give the {DEFINITION} of a custom paramKind with --policy") from None
        self.find_triggers(self._pods)
        self._expect_owned()

    def _create(self, obj: Json, namespace: str | None = None) -> Json:
        try:
            if namespace:
                self.api.apply(namespace_named(namespace))
            return self.api.create(obj, namespace)
        except ApiError as error:
            raise CannotTell(f"the API server refuses the {title_of(obj)}: {error}") from None

    def _create_parameters(self, parameters: Sequence[Json], objects: Sequence[Json]) -> None:
        """Where a binding looks for them: in the namespace that it names, or else in the pod's."""
        create_manifests(parameters, Sandbox(self.api, self.run_id), namespaced=False, all_kinds=True)
        homes = {str(home) for obj in objects if (home := dig(obj, "spec", "paramRef", "namespace"))}
        beside_pods = []
        for obj in (obj for obj in parameters if self.api.is_namespaced(kind_of(obj))):
            stated, unplaced = obj["metadata"].get("namespace"), merge_values(obj, {"metadata": {"namespace": None}})
            for home in homes & {stated} if stated else homes:
                self._create(unplaced, home)
            beside_pods += [] if stated in homes else [unplaced]
        self.target = replace(self.target, manifests=(*self.target.manifests, *beside_pods))

    def _expect_owned(self) -> None:
        if not (self.registration.pod_hooks and self.target.mutated_pods):
            return
        admission, results = Admission(self, self.registered, self.new_sandbox()), []
        for part in self.target.mutated_pods:
            try:
                results.append(admission.submit(admission.plain(part), dry_run=True))
            except NotAdmitted as refusal:
                if refusal.error.status == 403 and LACKS_AN_OBJECT.search(str(refusal.error)):
                    raise CannotTell(f"{refusal}; give the object that the policy names with --policy") from None
            except AssertionError:  # the checks quote it
                continue
        expect_owned(admission, [result for result in results if result.changes], as_flags=True)
        self.clear_sandboxes()
