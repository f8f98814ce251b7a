"""Sweeps the free strings of the cluster's own Pod schema, in each style of extreme value."""

from podconform.cluster.api import ApiError
from podconform.core.generation.bisection import Batch
from podconform.core.generation.pods import batches, build_pod
from podconform.core.objects import Json
from podconform.core.text import abridged
from podconform.core.valid_output.values import LONGEST_LABEL, STYLES, Restyler, has_free_string
from podconform.core.valid_output.variants import BOUNDARIES, with_names
from podconform.harness.senders import Sender
from podconform.harness.valid_output.surroundings import longest_account
from podconform.harness.valid_output.trials import Outcomes, Trials


def send_boundary_values(trials: Trials) -> Outcomes:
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
