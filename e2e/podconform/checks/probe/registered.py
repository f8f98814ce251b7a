"""An `Environment` in which the subject is only registered with an API server, and nothing is installed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from podconform.checks.probe.findings import NEVER_MUTATED
from podconform.checks.probe.registration import Registration
from podconform.checks.probe.relay import Relay
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.common.errors import CannotTell, Inconclusive, NotRun
from podconform.common.objects import Json, dig, name_of
from podconform.common.selectors import NAME_LABEL, labels_meeting
from podconform.common.text import abridged, one_line, reasons_under
from podconform.common.versions import GATES
from podconform.deploy.discovery import is_listed
from podconform.deploy.environment import Environment
from podconform.deploy.release import Release
from podconform.deploy.subject import Registered, Subject
from podconform.engine.admission import Admission, NotAdmitted
from podconform.engine.reach import reach_every_mutator
from podconform.engine.recording import record_triggers
from podconform.engine.trial import Fate
from podconform.kube.api import ApiError
from podconform.kube.calls import read_calls
from podconform.pods.choice import FEW, Choice
from podconform.pods.diff import diff_pods
from podconform.pods.given import GivenPods
from podconform.pods.ownership import unowned
from podconform.pods.starting import fatal_changes
from podconform.pods.workloads import WORKLOADS, Resource
from podconform.review.hooks import intercepts
from podconform.target.model import Chart, Target

_NAME_STAND_IN = "podconform.io/namespace-name"
_NEVER_CALLED = "The API server never called it: its selectors or conditions match none of the pods."


def objects_named_by(spec: Json) -> Iterator[Json]:
    """Each agrees with the pod, as the API server refuses a priority or an overhead that differs from its class's."""
    if (name := spec.get("priorityClassName")) and not name.startswith("system-"):
        settings = {"value": spec.get("priority") or 0, "preemptionPolicy": spec.get("preemptionPolicy")}
        yield _object("scheduling.k8s.io/v1", "PriorityClass", name) | settings
    if name := spec.get("runtimeClassName"):
        overhead = {"overhead": {"podFixed": spec["overhead"]}} if spec.get("overhead") else {}
        yield _object("node.k8s.io/v1", "RuntimeClass", name) | {"handler": "any"} | overhead
    if (name := spec.get("serviceAccountName")) and name != "default":
        yield _object("v1", "ServiceAccount", name)


def _object(version: str, kind: str, name: str) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}


class RegisteredEnvironment(Environment):
    """Its target starts with no pods: the API server shows which of the user's the subject mutates."""

    # Set by `start`.
    registration: Registration
    registered: Registered

    def __init__(self, cluster: ApiServerOnly, name: str, owns: Sequence[str], denies: Sequence[str]) -> None:
        target = Target(
            name=name,
            files=(),
            chart=Chart("", {}),
            images={},
            features=frozenset(GATES),
            owns=tuple(owns),
            namespace_labels={},
            manifests=(),
            mutated_pods=(),
            untouched_pods=(),
            unseen_pods=(),
            exclusions=(),
            variants={},
            upgrade_from={},
            denies=tuple(denies),
        )
        super().__init__(cluster, target)
        self.lost_calls: list[str] = []  # why the relay could not reach the webhook, each time
        self._relay: Relay | None = None
        self._untriggered = NEVER_MUTATED

    def stop(self) -> None:
        try:
            self.cluster.stop()
        finally:
            if self._relay:
                self._relay.close()

    def serve(self, answer: Callable[[bytes], bytes]) -> Json:
        self._relay = self._relay or Relay()
        return self._relay.add(answer)

    def subject(self, *, for_rotation: bool = False) -> Subject:
        if not self.target.mutated_pods:
            raise Inconclusive(self._untriggered)
        return self.registered

    def new_release(self) -> Release:
        raise NotRun.no_chart()

    def create_named_objects(self, pods: Iterable[Json]) -> None:
        """If one cannot be made, a refusal says so."""
        objects: dict[tuple[str, str], Json] = {}
        for obj in (obj for pod in pods for obj in objects_named_by(pod.get("spec") or {})):
            objects.setdefault((obj["kind"], name_of(obj)), obj)
        objects = {key: obj for key, obj in objects.items() if not is_listed(obj, self.target.manifests, "")}
        accounts = [obj for obj in objects.values() if obj["kind"] == "ServiceAccount"]
        self.target = replace(self.target, manifests=(*self.target.manifests, *accounts))  # for each namespace
        for obj in objects.values():
            if obj not in accounts:
                with suppress(ApiError):
                    self.api.create(obj)
        if objects:
            self.simulates(f"These were made up to fit the pods: {abridged(list(map(' '.join, objects)), 12)}.")

    def find_triggers(self, pods: GivenPods) -> None:
        """Once the subject is registered. It was up from the start, so no failed call is excused."""
        labels = {_stand_in(key): value for key, value in self.registration.namespace_labels.items()}
        if _NAME_STAND_IN in labels:
            self.simulates("Its namespaceSelector asks for a name, so a label on our namespaces stands for that.")
        self.target, before = replace(self.target, namespace_labels=labels), read_calls(self.api, "")
        self.warnings += pods.warnings
        self._report(pods.notes)
        chosen, spare = (pods, set[str]()) if len(pods) <= FEW else self._send_as_they_are(pods)
        self._sort_pods(chosen)
        if self.target.mutated_pods:
            reach_every_mutator(self, self.registered)
        record_triggers(self, self.registered, pods)
        # Each check makes every account anew.
        needed = [obj for obj in self.target.manifests if obj["kind"] != "ServiceAccount" or name_of(obj) not in spare]
        self.target = replace(self.target, manifests=tuple(needed))
        self.clear_sandboxes()
        self.ledger.enrol(self.registered.entries())
        after = read_calls(self.api, "")
        for name in self.ledger.mutators:
            self.ledger.add_calls(name, after[name] - before[name])

    def own_triggers(self) -> Iterable[Json]:
        """Pods to try if it mutates none of the user's."""
        return ()

    def _send_as_they_are(self, given: GivenPods) -> tuple[dict[str, Json], set[str]]:
        """Returns those of many pods for the checks to use, and the accounts that only the others need.

        Each way to go wrong gets a pod, on which a check fails.
        """
        choice, left_out, accounts = Choice(given.groups), dict[str, str](), dict[str, set[str]]()
        admission = Admission(self, self.registered, self.new_sandbox())
        kind = None if self.registration.pod_hooks else self._workload_kind()
        for name, part in given.items():
            pod = admission.plain(part)
            accounts[name] = {dig(part, "spec", "serviceAccountName")}
            (sent, *_) = admission.trial([(name, kind.object_for(pod) if kind else pod)])
            if self.lost_calls:
                raise CannotTell(self.lost_calls[-1])
            if sent.fate in (Fate.LEFT_OUT, Fate.DENIED):
                left_out[name] = sent.reason
            elif result := sent.result:
                before, after = (kind.pod_in(obj) if kind else obj for obj in (result.control, result.stored))
                changes = diff_pods(before, after)
                harms = {"damaged": unowned(changes, result.owns), "cannot start": any(fatal_changes(before, after))}
                choice.add(name, part, changes, [harm for harm, is_done in harms.items() if is_done])
                accounts[name].add(dig(after, "spec", "serviceAccountName"))
            else:
                choice.add(name, part, [], [sent.fate.name])
        chosen = choice.chosen()
        self._report(choice.notes(chosen))
        if left_out:
            heading = "Not tested, as these are invalid even with no webhook, or denied on purpose:"
            self.warnings.append(reasons_under(heading, left_out))
        spare = set().union(*accounts.values()).difference(*(accounts[name] for name in chosen))
        return {name: given[name] for name in chosen}, spare

    def _workload_kind(self) -> Resource:
        entry = self.registration.leading_hooks[0].entry
        return next(kind for kind in WORKLOADS if intercepts(entry, "CREATE", kind.group, kind.plural, namespaced=True))

    def _report(self, notes: Sequence[str]) -> None:
        for note in map(one_line, notes):
            self.cluster.options.progress(note)
            self.simulates(note)

    def _sort_pods(self, given: Mapping[str, Json]) -> None:
        """Into those that the webhook mutates, leaves and never sees. With no trigger among them, ours are tried."""
        if not self.registration.pod_hooks:  # they go into workloads' templates
            pods = tuple(given.values()) or (self.registration.selected({}),)
            self.target = replace(self.target, mutated_pods=pods)
            return
        admission = Admission(self, self.registered, self.new_sandbox())
        roles: dict[str, list[Json]] = defaultdict(list)
        for name, pod in given.items():
            try:
                roles[self._role_of(admission, pod)].append(pod)
            except ApiError as error:
                raise CannotTell(f"with no webhook in the path, the API server refuses {name}: {error}") from None
        if not roles["mutated"] or not roles["untouched"]:
            selected = self.registration.selected({})
            role = self._role_of(admission, selected)
            roles[role] = roles[role] or [selected]
        if not roles["mutated"] and (found := next(iter(self.own_triggers()), None)):
            with suppress(ApiError):
                roles[self._role_of(admission, found)].append(found)
        if not roles["mutated"] and not roles["untouched"] and not roles["denied"]:
            self._untriggered = _NEVER_CALLED
        self.target = replace(
            self.target, mutated_pods=tuple(roles["mutated"]), untouched_pods=tuple(roles["untouched"])
        )

    def _role_of(self, admission: Admission, part: Json) -> str:
        try:
            result = admission.submit(admission.held(self.examples.pod("plain"), part))
        except AssertionError as refusal:
            if self.lost_calls:
                raise CannotTell(self.lost_calls[-1]) from None
            is_denied = isinstance(refusal, NotAdmitted) and refusal.fate == Fate.DENIED
            return "denied" if is_denied else "mutated"  # the checks then quote the refusal
        if not result.calls.made:
            return "unseen"
        return "mutated" if result.changes else "untouched"


def for_any_name(entry: Json) -> Json:
    """Each check has a namespace of its own, so a selector that asks for one by name asks for a label in its place."""
    if not (selector := entry.get("namespaceSelector")) or labels_meeting(selector).get(NAME_LABEL) in (
        None,
        "kube-system",
    ):
        return entry
    labels = {_stand_in(key): value for key, value in (selector.get("matchLabels") or {}).items()}
    expressions = [
        asked | {"key": _stand_in(asked["key"])} if asked["operator"] == "In" else asked
        for asked in selector.get("matchExpressions") or []
    ]
    return entry | {"namespaceSelector": {"matchLabels": labels, "matchExpressions": expressions}}


def _stand_in(key: str) -> str:
    return _NAME_STAND_IN if key == NAME_LABEL else key
