"""What a check's namespace is given before its pods are sent, and the sweep of boundary values."""

from collections.abc import Callable, Mapping

from podconform.checks.valid_output.values import (
    LONGEST_LABEL,
    LONGEST_SUBDOMAIN,
    STYLES,
    Restyler,
    dns_name,
    has_free_string,
)
from podconform.checks.valid_output.variants import BOUNDARIES, EVERY_KIND_OF_CONTAINER, Variants, vary, with_names
from podconform.common.errors import precondition
from podconform.common.objects import Json, dig, name_of
from podconform.common.text import abridged
from podconform.common.waiting import eventually, expect
from podconform.engine.admission import Admission
from podconform.engine.senders import Sender
from podconform.engine.sweep import is_about_the_pod
from podconform.engine.trials import Outcomes, Trials
from podconform.kube.api import ApiError
from podconform.pods.changes import Change
from podconform.pods.generation.bisection import Batch
from podconform.pods.generation.pods import batches, build_pod


class VariantTrials(Trials):
    def send(self, variants: Variants) -> Outcomes:
        return self.send_each(lambda base: {name: vary(base.sent, variant) for name, variant in variants.items()})

    def send_derived(self, derive: Callable[[Json, list[Change]], Mapping[str, Json]]) -> Outcomes:
        """Sends what `derive` makes of each trigger and its changes, and of the same with more containers."""
        fuller = [result for _, result in self.send({"": EVERY_KIND_OF_CONTAINER}).admitted]
        pods: dict[tuple[str, str], Json] = {}
        for result in (*fuller, *self.bases):  # of two pods for one trigger and one change, the smaller is sent
            pods |= {(name, name_of(result.sent)): pod for name, pod in derive(result.sent, result.changes).items()}
        return self._send_all((name, pod) for (name, _), pod in pods.items())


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


def send_boundary_values(trials: VariantTrials) -> Outcomes:
    """Stops after the first refusals, as one bad container name would be blamed on every field of a container."""
    namespace = trials.admission.environment.new_sandbox(name_length=LONGEST_LABEL).namespace
    outcomes = trials.send(BOUNDARIES | with_names(namespace, longest_account(trials.admission)))
    sender = trials.sender
    bases = [base.sent for base in trials.bases]
    packed: list[Batch] = list(batches(s for batch in sender.fields.batches for s in batch if has_free_string(s)))
    for style, forms in STYLES.items():
        restyler = Restyler(forms, bases)
        for batch in packed:
            if outcomes.refused:
                return outcomes
            _soften_until_valid(sender, restyler, build_pod(sender.fields.schema, batch, bases[0]))
            for base in bases:
                _sweep(sender, base, batch, restyler, style, outcomes)
    return outcomes


def _soften_until_valid(sender: Sender, restyler: Restyler, pod: Json) -> None:
    """What is still invalid after this, the sweep leaves out."""
    while True:
        try:
            sender.control(restyler.apply(pod))
        except ApiError as error:
            if restyler.soften(pod, str(error)):
                continue
        return


def _sweep(sender: Sender, base: Json, batch: Batch, restyler: Restyler, style: str, outcomes: Outcomes) -> None:
    def name(groups: list[Batch]) -> str:
        return f"with {style} values in {abridged(sender.fields.paths_of(groups))}"

    sweep = sender.sweep(base, restyler.apply)
    swept = sweep.run(lambda result: bool(result.changes), [batch])
    outcomes.admitted += [(f"with {style} values", result) for result in swept.results if result.changes]
    outcomes.admitted += [(name([group]), r) for group in swept.suppresses_mutation if (r := sweep.result(group))]
    outcomes.invalid |= {name(groups): reason for reason, groups in swept.valid.removed.items()}
    outcomes.denied |= {name(groups): reason for reason, groups in swept.denied.items()}
    outcomes.refused |= {name(groups): reason for reason, groups in swept.refused.items()}
