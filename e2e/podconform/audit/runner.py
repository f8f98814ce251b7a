"""An audit: a few kinds of pod for each mutator of a live cluster, and more for those that have not acted yet."""

import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache

from podconform.audit.direct import DirectObserver
from podconform.audit.inventory import Inventory
from podconform.audit.observer import Observer, Skipped
from podconform.audit.pace import Pace
from podconform.audit.pods import NAME, PLAIN_POD, left_to_defaults, with_storage, within_policy
from podconform.audit.reach import just_past, labelled_for, namespace_groups, namespace_named_by
from podconform.audit.replay import Replay
from podconform.audit.routes import Route, Routes
from podconform.audit.scenario import Scenario, TemplateControl, kinds_for
from podconform.audit.summary import Summary
from podconform.audit.verdicts import Observation, is_its_own_change, judge, names
from podconform.audit.workloads import Workloads
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, labels_of
from podconform.common.text import abridged, reasons_under
from podconform.engine.practices import review_rule, review_webhook
from podconform.engine.trial import Fate, fate_of
from podconform.kube.api import Api, ApiError, Denial, FailedCall
from podconform.pods.changes import Change
from podconform.pods.choice import FEW, Choice
from podconform.pods.given import GivenPods
from podconform.pods.workloads import Resource
from podconform.review.hooks import Hook, Namespace, is_mutator, sees_new_pods
from podconform.review.practices import Rule

_MAX_PATHS = 8
_TRIES = 5  # namespaces with the same mutators, to find one that takes a control
_MOST_GLANCES = 300  # at workloads' pods, of two requests each
_SPARE_SWEEPS = 10  # of workloads' pods, beside one for each mutator


@dataclass(frozen=True)
class Options:
    namespace: str | None
    owns: Sequence[str]
    denies: Sequence[str]
    direct: bool
    qps: float
    progress: Callable[[str], None]


def audit_mutators(api: Api, options: Options, pods: GivenPods) -> Summary:
    found = Inventory(api, options.namespace)
    replay = Replay(api, found.hooks, found.namespaces, options.progress)
    with closing(replay), closing(Routes(api)) as routes:

        def routes_to(hook: Hook) -> list[Route]:
            return [Route("a copy in a local API server", replay.post_to(hook))] if hook.policy else routes.to(hook)

        return _Audit(api, found, options, routes_to).run(pods)


class _Audit:
    def __init__(self, api: Api, found: Inventory, options: Options, routes: Callable[[Hook], list[Route]]) -> None:
        self._api, self._found, self._progress, self._pace = api, found, options.progress, Pace(options.qps)
        mutators = [hook for hook in found.hooks if is_mutator(hook.entry)]
        self._groups = namespace_groups(list(found.namespaces.values()), mutators)
        served = {hook for group in self._groups for hook in group}
        self._elsewhere = [hook for hook in mutators if options.namespace and hook not in served]
        self._hooks = [hook for hook in mutators if hook not in self._elsewhere]
        self._denies = options.denies
        self._observer = Observer(api, found.hooks, options.owns, options.denies)
        self._direct = DirectObserver(self._observer, [h for h in self._hooks if options.direct or h.policy], routes)
        self._control_in = cache(self._new_control)
        self._observations: list[Observation] = []
        self._tried: set[object] = set()
        self._observed: list[Scenario] = []
        self._skipped: list[str] = []
        self._doubts, self._notes = list(found.doubts), list(found.notes)
        self._warnings: list[str] = []

    def run(self, given: GivenPods) -> Summary:
        self._notes += given.notes
        self._warnings += given.warnings
        pods: Mapping[str, Json] = given if len(given) <= FEW else {}
        for base, pod in {"a plain pod": PLAIN_POD, **pods}.items():
            for scenario, hook in self._ways_in(base, pod):
                self._visit(scenario, hook, required=base in pods)
        if len(given) > FEW:
            pods = self._send_as_they_are(given)
        self._try_workloads()
        for hook in self._wanting():
            self._try_harder(hook, {"a plain pod": PLAIN_POD, **pods})
        if self._skipped and not self._observed:
            raise CannotTell(f"no pod could be put to the test: {self._skipped[0]}")
        return self._summary()

    def _ways_in(self, base: str, pod: Json) -> Iterator[tuple[Scenario, Hook | None]]:
        for namespace, control in self._places(None):  # as it is, and for any mutator that no listing shows
            yield self._scenario(base, namespace, control, pod), None
        for hook in self._hooks:
            yield from ((scenario, hook) for scenario in self._scenarios(hook, base, pod))

    def _at_home(self, base: str, pod: Json) -> list[Scenario]:
        """In its own namespace, if we may use that: its ServiceAccount is there, and Pod Security lets it in."""
        home = self._found.namespaces.get(pod["metadata"].get("namespace", ""))
        if not home or isinstance(control := self._control_in(home.name), ApiError):
            return list({self._key(scenario): scenario for scenario, _ in self._ways_in(base, pod)}.values())
        kinds = dict.fromkeys([None, *(kind for hook in self._hooks for kind in kinds_for(hook))])
        scenarios = [self._scenario(base, home, control, pod, kind) for kind in kinds]
        return [scenario for scenario in scenarios if not scenario.workload or self._observer.met(scenario)]

    def _send_as_they_are(self, given: GivenPods) -> dict[str, Json]:
        """Sweeps and returns only some of many pods. Each loss or crash gets one, whose sweep then reports it."""
        choice, refused = Choice(given.groups), dict[str, str]()
        for number, (base, pod) in enumerate(given.items()):
            if number % 100 == 0:
                self._progress(f"sending pod {number + 1} of {len(given)} as it is")
            changes, events, was_sent = list[Change](), set[str](), False
            for scenario in self._at_home(base, pod):
                try:
                    own, lost = self._observer.changes_and_losses(scenario)
                except Skipped as skipped:
                    if fate := self._fate_by_a_mutator(skipped.error):
                        events.add(fate)
                    else:
                        refused[base] = str(skipped)
                    continue
                changes, was_sent = changes + own, True
                events |= {f"a loss beside {names(self._observer.met(scenario))}"} if lost else set()
            if was_sent or events:
                choice.add(base, pod, changes, events)
        chosen = {base: given[base] for base in choice.chosen()}
        for base, pod in chosen.items():
            for scenario in self._at_home(base, pod):
                self._visit(scenario, required=base not in refused)
        self._notes += choice.notes(list(chosen))
        self._warnings += [reasons_under("Not tested, as the cluster refuses these:", refused)] if refused else []
        for words in (words for words, group in given.groups.items() if group <= refused.keys()):
            self._doubts.append(f"The cluster refuses every pod of {words}.")
        return chosen

    def _fate_by_a_mutator(self, error: ApiError | None) -> str:
        """Nothing for a refusal that is policy, or is the cluster's."""
        if not isinstance(error, Denial | FailedCall) or error.webhook not in {hook.name for hook in self._hooks}:
            return ""
        fate = fate_of(error, self._denies)
        return "" if fate == Fate.DENIED else f"{error.webhook} {fate.name}"

    def _wanting(self) -> list[Hook]:
        return list(judge(self._hooks, self._observations).unproven)

    def _try_harder(self, hook: Hook, pods: Mapping[str, Json]) -> None:
        """Each of these is swept only if something new happens to it."""
        scenarios: list[Scenario] = []
        for namespace, _ in self._places(hook):
            pod = with_storage(PLAIN_POD, *self._found.storage(namespace.name))
            scenarios += self._scenarios(hook, "a pod with claims", pod)
        for base, pod in pods.items():
            scenarios += self._scenarios(
                hook, base, pod, alone=False
            )  # a label that keeps another away may stop it too
            # Some only fill in what `within_policy` has already set.
            bare = self._scenarios(hook, f"{base} with no resources", pod)
            scenarios += [replace(scenario, last_step=left_to_defaults) for scenario in bare]
        for scenario in scenarios:
            if self._is_new(scenario, hook):
                self._visit(scenario, hook, optional=True)

    def _try_workloads(self) -> None:
        if not (self._hooks or self._observer.unlisted):
            return
        workloads, sweeps = Workloads(self._api, self._found.namespaces, self._found.only), 0
        pods = workloads.distinct_pods()
        for base, namespace, pod in itertools.islice(pods, _MOST_GLANCES):
            if isinstance(control := self._control_in(namespace.name), ApiError):
                continue
            for kind in dict.fromkeys([None, *(kind for hook in self._hooks for kind in kinds_for(hook))]):
                scenario = self._scenario(base, namespace, control, pod, kind)
                if (self._observer.met(scenario) or self._observer.unlisted) and self._is_new(scenario):
                    if (sweeps := sweeps + 1) > len(self._hooks) + _SPARE_SWEEPS:
                        self._doubts.append("Its workloads are changed in too many ways to try each; use --namespace.")
                        return
                    self._visit(scenario, optional=True)
        if next(pods, None):
            self._doubts.append(f"Only {_MOST_GLANCES} kinds of workload were tried as triggers; use --namespace.")
        if workloads.unread:
            self._notes.append(
                f"No triggers were taken from what this user may not list: {', '.join(workloads.unread)}."
            )

    def _is_new(self, scenario: Scenario, hook: Hook | None = None) -> bool:
        """Whether its pod gets a change that no earlier one got, or may reach a mutator that none has."""
        if self._key(scenario) in self._tried:
            return False
        if hook and not any(hook in seen.answered for seen in self._observations):
            return True
        met = self._observer.met(scenario)
        known = {mark for seen in self._observations if seen.called & met or not met for mark in seen.marks}
        with suppress(Skipped):
            return bool(self._observer.glance(scenario) - known)
        return bool(hook is None and met)  # a refusal may be a crash

    def _scenarios(self, hook: Hook, base: str, pod: Json, *, alone: bool = True) -> Iterator[Scenario]:
        for (namespace, control), kind in itertools.product(self._places(hook), kinds_for(hook)):
            labelled = labelled_for(hook, pod, namespace, self._hooks if alone else ())
            added = ",".join(
                f"{key}={value}" for key, value in sorted(labels_of(labelled).items() - labels_of(pod).items())
            )
            if hook.may_see(namespace, labelled):
                yield self._scenario(base, namespace, control, labelled, kind, added and f" labelled {added}")

    def _scenario(
        self,
        base: str,
        namespace: Namespace,
        control: TemplateControl,
        pod: Json,
        kind: Resource | None = None,
        labelled: str = "",
    ) -> Scenario:
        base += f", as a {kind.kind}'s template," if kind else ""
        # A dry run still clashes with a stored object of the same name.
        metadata = {"name": f"{NAME}-{secrets.token_hex(3)}", "namespace": namespace.name}
        placed = pod | {"metadata": pod["metadata"] | metadata}
        title = f"{base}{labelled} in namespace {namespace.name}"
        return Scenario(base, title, namespace, placed, control, within_policy, kind)

    def _key(self, scenario: Scenario) -> object:
        """Labels may matter to a condition, or to the webhook itself, though the selectors choose as before."""
        metadata = [scenario.pod["metadata"].get(key) or {} for key in ("labels", "annotations")]
        return scenario.base, scenario.namespace.name, repr([sorted(part.items()) for part in metadata])

    def _visit(
        self, scenario: Scenario, hook: Hook | None = None, *, required: bool = False, optional: bool = False
    ) -> None:
        """A `required` pod that is skipped rules a pass out; an `optional` one is not even mentioned."""
        if (key := self._key(scenario)) not in self._tried:
            self._tried.add(key)
            reached = {hook for seen in self._observations for hook in seen.called}
            self._progress(f"trying {scenario.title}; {len(reached)} of {len(self._hooks)} mutators reached so far")
            try:
                self._observations += self._direct.tell_apart(scenario, self._observer.observe(scenario))
                self._observed.append(scenario)
            except Skipped as reason:
                if not optional:
                    self._skip(f"for {scenario.title}: {reason}", self._observer.met(scenario), scenario.workload)
                if required:
                    self._doubts.append(f"Nothing is known for {scenario.title}: {reason}")
        if hook:
            self._compare_without(hook, scenario)

    def _compare_without(self, hook: Hook, scenario: Scenario) -> None:
        """Where others changed the pod too, the same pod just past this mutator shows which changes are theirs."""
        own = [seen for seen in self._observations if hook in seen.answered and seen.mutated]
        if not own or any(is_its_own_change(hook, seen, self._observations) for seen in own):
            return
        others = self._observer.met(scenario) - {hook}
        twins = [replace(scenario, pod=pod) for pod in just_past(hook, scenario.pod)]
        for served, namespaces in self._groups.items():
            if others <= served and hook not in served and (place := self._first_usable(namespaces)):
                twin = self._scenario("", *place, scenario.pod)
                twins.append(replace(scenario, namespace=twin.namespace, control=twin.control, pod=twin.pod))
                break
        for twin in twins:
            if others <= (met := self._observer.met(twin)) and hook not in met:
                with suppress(Skipped):
                    self._observations.append(Observation("", met, base=twin.base, marks=self._observer.glance(twin)))
                return

    def _places(self, hook: Hook | None) -> list[tuple[Namespace, TemplateControl]]:
        """The best namespace that it serves, if there is one. With None, the best of all."""
        named = self._found.namespaces.get(namespace_named_by(hook) or "") if hook else None
        groups = [namespaces for served, namespaces in self._groups.items() if hook is None or hook in served]
        if hook is None:
            groups.sort(key=lambda namespaces: not any(each.name == self._api.namespace for each in namespaces))
        for namespaces in [[named]] if hook and named and hook.serves(named) else groups[:_TRIES]:
            if place := self._first_usable(namespaces):
                return [place]
        for first, *_ in groups[:1]:
            self._skip(f"in namespace {first.name}, {self._control_in(first.name)}", frozenset([hook] if hook else []))
        return []

    def _first_usable(self, namespaces: Sequence[Namespace]) -> tuple[Namespace, TemplateControl] | None:
        controls = ((namespace, self._control_in(namespace.name)) for namespace in namespaces[:_TRIES])
        return next(((ns, control) for ns, control in controls if isinstance(control, TemplateControl)), None)

    def _new_control(self, namespace: str) -> TemplateControl | ApiError:
        try:
            return TemplateControl(self._api, self._pace, namespace, self._found.hooks)
        except ApiError as error:
            return error

    def _skip(self, reason: str, hooks: frozenset[Hook], workload: Resource | None = None) -> None:
        self._skipped.append(reason)
        self._observations.append(Observation(reason, gaps=dict.fromkeys(hooks, reason), workload=workload))

    def _summary(self) -> Summary:
        practice = {
            hook: review_webhook(self._api, hook.entry)
            if sees_new_pods(hook.entry)
            else review_rule(self._api, hook.entry, Rule.SYSTEM_OBJECTS)
            for hook in self._found.hooks
            if not hook.policy and hook not in self._elsewhere
        }
        notes, finder = self._notes + self._observer.notes + self._direct.notes, self._observer.finder
        for words, paths in (("Taken for deliberate", finder.rewritten), ("Lost, and allowed", finder.allowed)):
            notes += [f"{words}: {abridged(sorted(paths), _MAX_PATHS)}."] if paths else []
        if self._observed:
            coverage, namespaces = self._observer.coverage, {scenario.namespace.name for scenario in self._observed}
            notes.append(f"Sent {coverage}, as dry runs in {abridged(sorted(namespaces), _MAX_PATHS)}.")
            if coverage.gated_off:
                notes.append(f"The cluster gates off {', '.join(coverage.gated_off)}.")
        hooks = [*self._hooks, *self._observer.unlisted]
        if not (hooks or self._elsewhere or self._doubts):
            notes.append("No mutating webhook or policy asks for pods or workloads.")
        verdicts = judge(hooks, [*self._observations, Observation("", doubts=self._observer.doubts)])
        return Summary(verdicts, practice, self._elsewhere, notes, self._doubts, self._observations, self._warnings)
