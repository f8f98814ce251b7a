"""An audit: which namespaces and pods it takes to reach each of a live cluster's webhooks, and to tell them apart."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from podconform.audit.direct import DirectObserver, Routes
from podconform.audit.observer import Observer, Scenario, Skipped, TemplateControl
from podconform.audit.pods import NAME, PLAIN_POD, left_to_defaults, with_storage
from podconform.audit.verdicts import Observation, Summary, judge
from podconform.common.errors import CannotTell
from podconform.common.mutators import Mutator, summed
from podconform.common.objects import Json, dig, is_terminating, labels_of, name_of
from podconform.common.text import abridged
from podconform.deploy.subject import Registered
from podconform.engine.practices import review_rule, review_webhook
from podconform.kube.api import Api, ApiError
from podconform.review.hooks import Hook, Namespace, is_mutator, namespace_groups, sees_new_pods, variants
from podconform.review.practices import Rule

MAX_SCENARIOS = 60
_MAX_PATHS = 8
_TRIES = 5  # namespaces with the same webhooks, to find one that takes a control


class Audit:
    def __init__(
        self,
        api: Api,
        namespace: str | None,
        home: str,
        owns: Sequence[str] = (),
        routes: Routes | None = None,
        denies: Sequence[str] = (),
    ) -> None:
        """`home` is the kubeconfig's own namespace, for a user who may not list the others.

        With `routes`, each webhook is also called directly.
        """
        self._api = api
        self._doubts: list[str] = []
        self._notes: list[str] = []
        self._all = self._list_hooks()
        hooks = [hook for hook in self._all if sees_new_pods(hook.entry)]
        self._groups = [[self._read(namespace)]] if namespace else self._find_namespaces(hooks, home)
        self._elsewhere = [hook for hook in hooks if namespace and hook.serves(self._groups[0][0]) is False]
        self._hooks = [hook for hook in hooks if hook not in self._elsewhere]
        self._observer = Observer(api, self._hooks, owns, denies)
        self._direct = DirectObserver(self._observer, self._hooks, routes) if routes else None
        self._observations: list[Observation] = []
        self._tried: set[object] = set()
        self._observed: list[Scenario] = []
        self._skipped: list[str] = []

    def run(self, pods: Mapping[str, Json]) -> Summary:
        places = [place for group in self._groups if (place := self._place_in(group))]
        for namespace, control in places:
            self._visit(Scenario("a plain pod", namespace, PLAIN_POD, control), self._hooks)
            for title, pod in pods.items():
                self._visit(Scenario(title, namespace, pod, control), self._hooks, required=True)
        for namespace, control in places:
            if wanting := self._wanting():
                pod = with_storage(PLAIN_POD, *self._storage(namespace.name))
                self._visit(Scenario("a pod with claims", namespace, pod, control), wanting)
            for title, pod in {"a plain pod": PLAIN_POD, **pods}.items():
                if wanting := self._wanting():  # some webhooks only fill in what `within_policy` has already set
                    bare = Scenario(f"{title} with no resources", namespace, pod, control, left_to_defaults)
                    self._visit(bare, wanting, optional=True)
        if self._skipped and not self._observed:
            raise CannotTell(f"no pod could be put to the test: {self._skipped[0]}")
        return self._summary()

    def _wanting(self) -> list[Hook]:
        """With a caveat, the changes seen may all be another webhook's, so this one may yet have to be triggered."""
        verdicts = judge(self._hooks, self._observations)
        return [*verdicts.unproven, *(hook for hook, caveat in verdicts.passed.items() if caveat)]

    def _visit(self, scenario: Scenario, wanted: list[Hook], *, required: bool = False, optional: bool = False) -> None:
        """A `required` pod that is skipped rules a pass out; an `optional` one is not even mentioned."""
        for pod in variants(scenario.pod, scenario.namespace, self._hooks):
            met = frozenset(hook for hook in self._hooks if hook.may_see(scenario.namespace, pod))
            # Labels may matter to a condition, or to the webhook itself, though the selectors choose as before.
            key = scenario.title, met, repr(pod["metadata"])
            if key in self._tried or (wanted and met.isdisjoint(wanted)):
                continue
            self._tried.add(key)
            labels = ",".join(
                f"{key}={value}" for key, value in labels_of(pod).items() - labels_of(scenario.pod).items()
            )
            title = f"{scenario.title}{labels and f' labelled {labels}'} in namespace {scenario.namespace.name}"
            # A dry run still clashes with a stored pod of the same name.
            metadata = {"name": f"{NAME}-{secrets.token_hex(3)}", "namespace": scenario.namespace.name}
            variant = replace(scenario, title=title, pod=pod | {"metadata": pod["metadata"] | metadata})
            if len(self._observed) == MAX_SCENARIOS:
                self._doubts.append(f"It stopped at the limit of {MAX_SCENARIOS} pod variants; use --namespace.")
                return
            try:
                seen = self._observer.observe(variant)
                self._observations += self._direct.tell_apart(variant, seen) if self._direct else [seen]
                self._observed.append(variant)
            except Skipped as reason:
                if not optional:
                    self._skip(f"for {title}: {reason}", met)
                if required:
                    self._doubts.append(f"Nothing is known for {title}: {reason}")

    def _skip(self, reason: str, hooks: frozenset[Hook]) -> None:
        self._skipped.append(reason)
        self._observations.append(Observation(reason, gaps=dict.fromkeys(hooks, reason)))

    def _place_in(self, group: list[Namespace]) -> tuple[Namespace, TemplateControl] | None:
        errors = []
        for namespace in group[:_TRIES]:
            try:
                return namespace, TemplateControl(self._api, namespace.name, self._all)
            except ApiError as error:
                errors.append(error)
        served = frozenset(hook for hook in self._hooks if hook.serves(group[0]) is not False)
        self._skip(f"in namespace {group[0].name}, {errors[0]}", served)
        return None

    def _summary(self) -> Summary:
        practice = {hook: review_webhook(self._api, hook.entry) for hook in self._hooks}
        for hook in (hook for hook in self._all if not sees_new_pods(hook.entry)):
            practice[hook] = review_rule(self._api, hook.entry, Rule.SYSTEM_OBJECTS)
        notes = self._notes + self._observer.notes + (self._direct.notes if self._direct else [])
        finder = self._observer.finder
        for words, paths in (("Taken for deliberate", finder.rewritten), ("Lost, and allowed", finder.allowed)):
            notes += [f"{words}: {abridged(sorted(paths), _MAX_PATHS)}."] if paths else []
        if self._observed:
            coverage, namespaces = (
                self._observer.coverage,
                sorted({scenario.namespace.name for scenario in self._observed}),
            )
            notes.append(f"Sent {coverage}, as dry runs in {', '.join(namespaces)}.")
            if coverage.gated_off:
                notes.append(f"The cluster gates off {', '.join(coverage.gated_off)}.")
        if not (self._hooks or self._elsewhere or self._doubts):
            notes.append("No mutating webhook asks for new pods.")
        listed = [Mutator(hook.name) for hook in self._all if is_mutator(hook.entry)]
        ledger = summed([*listed, *(line for seen in self._observations for line in seen.ledger)])
        return Summary(judge(self._hooks, self._observations), practice, self._elsewhere, notes, self._doubts, ledger)

    def _list_hooks(self) -> list[Hook]:
        try:
            return Registered(self._api).hooks()
        except ApiError as error:
            if error.status != 403:
                raise
            self._doubts.append("This user may not list mutatingwebhookconfigurations, so no webhook can be named.")
            return []

    def _find_namespaces(self, hooks: list[Hook], home: str) -> list[list[Namespace]]:
        listed = self._list("Namespace")
        if listed is None:
            self._notes.append(f"This user may not list namespaces, so only {home} was tried.")
            return [[self._read(home)]]
        return namespace_groups([Namespace(name_of(n), labels_of(n)) for n in listed if not is_terminating(n)], hooks)

    def _read(self, name: str) -> Namespace:
        try:
            return Namespace(name, dig(self._api.get("Namespace", name), "metadata", "labels", default={}))
        except ApiError as error:
            if error.status != 403:
                raise
            return Namespace(name, None)

    def _storage(self, namespace: str) -> list[list[Json]]:
        return [self._list(kind, namespace) or [] for kind in ("PersistentVolumeClaim", "StorageClass", "CSIDriver")]

    def _list(self, kind: str, namespace: str | None = None) -> list[Json] | None:
        """None when this user may not."""
        try:
            return self._api.list(kind, namespace)
        except ApiError as error:
            if error.status != 403:
                raise
            return None
