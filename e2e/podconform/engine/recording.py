"""Sends each trigger a few times, and keeps what became of it for the report."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from podconform.common.digests import digest_key, keyed_digest
from podconform.common.errors import Inconclusive, Unsupported
from podconform.common.mutations import VARIES, Answer, Mutation, Mutations
from podconform.common.objects import Json, merge_values
from podconform.common.redaction import redact
from podconform.deploy.environment import Environment
from podconform.deploy.evidence import register_secrets
from podconform.deploy.sandbox import Sandbox
from podconform.deploy.subject import Subject
from podconform.engine.admission import Admission
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import Sender
from podconform.engine.trial import Fate, Trial, trial
from podconform.kube.api import ApiError
from podconform.pods.chance import Chance
from podconform.pods.disclosure import Disclosure
from podconform.pods.flat import Row, changed_rows
from podconform.pods.given import GivenPods
from podconform.pods.identity import STAND_IN_NAME, content_of, public_digest, whole_pod
from podconform.target.model import Chart, Triggers

_TIMES = 3  # two answers cannot tell a random word from a choice between two
_AT_ONCE = 20  # pods, whose answers are held together
# The gate reads 64 MiB, which must hold every version of Kubernetes.
_MOST_PODS = 2500
_MOST_BYTES = 3 * 2**20  # of lines
_LARGEST_TEMPLATE = 2**20
_INDENT = 100  # bytes around each line in the report
_ANSWERS = {Fate.ADMITTED: Answer.ADMITTED, Fate.REFUSED: Answer.REFUSED, Fate.DENIED: Answer.DENIED}

Sent = list[Trial[AdmissionResult]]  # each time for one pod


class Recording:
    def __init__(self, *, direct: bool = False, templates: str = "") -> None:
        self._templates = templates
        self._key, self._room = digest_key(), _MOST_BYTES
        self.mutations = Mutations(keyed_digest(self._key), direct)

    def add(
        self,
        triggers: Mapping[str, Json],
        sender: Sender,
        place: Callable[[Json], Json],
        namespace: str | None = None,
        random_names: Mapping[str, str] | None = None,
    ) -> None:
        """`place` puts a pod in its namespace. `namespace` stands for that in the report, if its name will not do."""
        self.mutations.pods_left_out += len(triggers)
        names = list(triggers)[: _MOST_PODS - len(self.mutations.pods)]
        stored = triggers.admitted if isinstance(triggers, GivenPods) else set()
        for first in range(0, len(names), _AT_ONCE):
            pods = {name: whole_pod(triggers[name]) for name in names[first : first + _AT_ONCE]}
            placed, start = {name: place(pod) for name, pod in pods.items()}, time.time()
            answers = _send(placed, sender)
            chance = Chance(random_names or {}, start)
            for name, pod in pods.items():
                where = placed[name]["metadata"]["namespace"] if namespace is None else namespace
                mutation = self._mutation(name, pod, where, answers[name], chance)
                # A webhook leaves a pod that it has mutated before, whatever it would do to a new one.
                if name not in stored or mutation.is_changed or mutation.answer != Answer.ADMITTED:
                    self.mutations.pods.append(mutation)
                    self.mutations.pods_left_out -= 1
            if all(sent[-1].fate == Fate.UNANSWERED for sent in answers.values()):
                break  # each of the rest might wait for a time-out

    def _mutation(self, name: str, pod: Json, namespace: str, sent: Sent, chance: Chance) -> Mutation:
        answers = {_ANSWERS.get(each.fate, Answer.UNKNOWN) for each in sent}
        answer = Answer.UNKNOWN if len(answers) > 1 else answers.pop()
        own_name = (pod["metadata"].get("name") or pod["metadata"]["generateName"]).rstrip("-")
        title = redact(name if own_name in name or own_name == STAND_IN_NAME else f"{own_name} ({name})")
        mutation = Mutation(title, public_digest(pod), keyed_digest(self._key, content_of(pod)), namespace, answer)
        if answer != Answer.ADMITTED:
            return mutation
        results = [each.result for each in sent if each.result]
        rows = chance.steady([changed_rows(result.control, result.stored) for result in results])
        # With the path and the pod, so that no digest shows that a hidden value equals one that is shown elsewhere.
        digests = [keyed_digest(self._key, mutation.pod_digest, row.path, row.after) for row in rows]
        if all(row.after != VARIES for row in rows):
            mutation.digest = keyed_digest(self._key, sorted(digests))
        self._add_lines(mutation, results[0].control, rows, digests)
        return mutation

    def _add_lines(self, mutation: Mutation, control: Json, rows: Sequence[Row], digests: Sequence[str]) -> None:
        if rows and self._room > 0:
            lines = Disclosure(control, self._templates).lines(rows, digests)
            self._room -= sum(len(json.dumps(asdict(line))) + _INDENT for line in lines)
            mutation.lines = lines if self._room > 0 else []
        mutation.lines_left_out = len(rows) - len(mutation.lines)


def _send(pods: Mapping[str, Json], sender: Sender) -> dict[str, Sent]:
    answers: dict[str, Sent] = {name: [] for name in pods}
    for _ in range(_TIMES):
        trials = trial(sender, [(name, sender.case(pod)) for name, pod in pods.items()])
        # One more than was sent stands for a call that failed open, and nothing shows for which pod.
        for name, each in zip(pods, trials, strict=False):
            answers[name].append(trials[-1] if len(trials) > len(pods) else each)
        pods = {name: pod for name, pod in pods.items() if (first := answers[name][0].result) and first.changes}
        if not pods:
            break
    return answers


def record_triggers(environment: Environment, subject: Subject, given: Mapping[str, Json] | None = None) -> None:
    """Through the API server. `given` takes the place of the target's first group of pods."""
    recording, groups = Recording(templates=_templates_of(environment.target.chart)), environment.target.all_triggers
    for release in environment.releases:
        with suppress(ApiError):  # the webhook may give pods a Secret that was made after the install
            register_secrets(environment.api, release.namespace)
    for group in groups:
        pods = given if given and group is groups[0] else _named(group)
        labels = ",".join(f"{key}={value}" for key, value in sorted(group.namespace_labels.items()))
        total = recording.mutations.pods_left_out + len(recording.mutations.pods) + len(pods)
        # The checks meet the same trouble, and report it.
        with environment.using(group), suppress(AssertionError, ApiError, Inconclusive, Unsupported):
            sandbox = environment.new_sandbox()
            sender = Admission(environment, subject, sandbox).sender
            recording.add(pods, sender, _placing_in(sandbox), labels, _random_names(environment, sandbox))
        recording.mutations.pods_left_out = total - len(recording.mutations.pods)
    environment.mutations = recording.mutations


def _templates_of(chart: Chart) -> str:
    """Of a chart in a folder. An injector keeps its sidecar's among the files that the chart reads."""
    folders = [chart.source / name for name in ("templates", "files")] if isinstance(chart.source, Path) else []
    texts = []
    for file in (file for folder in folders for file in folder.rglob("*")):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size < _LARGEST_TEMPLATE:
                texts.append(file.read_text(encoding="utf-8", errors="replace"))
    return "\n".join(text for text in texts if "{{" in text)


def _named(group: Triggers) -> dict[str, Json]:
    roles = {"mutated": group.mutated, "untouched": group.untouched, "unseen": group.unseen}
    if group.made_for:
        return {f"a pod made for {group.made_for}": pod for pods in roles.values() for pod in pods}
    return {
        f"{role} pod {number}" if pods[1:] else f"the {role} pod": pod
        for role, pods in roles.items()
        for number, pod in enumerate(pods, 1)
    }


def _placing_in(sandbox: Sandbox) -> Callable[[Json], Json]:
    return lambda pod: merge_values(sandbox.with_real_owners(pod), {"metadata": {"namespace": sandbox.namespace}})


def _random_names(environment: Environment, sandbox: Sandbox) -> dict[str, str]:
    names = {release.namespace: "[release namespace]" for release in environment.releases}
    names |= {sandbox.namespace: "[namespace]", environment.run_id: "[run]"}
    return {name: mask for name, mask in names.items() if environment.run_id in name}
