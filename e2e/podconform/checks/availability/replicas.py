"""A second replica of a webhook that ships with one."""

from collections.abc import Iterator, Sequence

from podconform import Admission, Findings, Json, Release, Timeout, dig, eventually, expect, name_of, title_of
from podconform.checks.availability.bad_requests import DirectCaller, webhook_and_its_pod
from podconform.common.objects import is_ready
from podconform.deploy.environment import Environment
from podconform.deploy.tls.certificates import backends_of
from podconform.engine.load import burst
from podconform.review.hooks import ca_bundle_of


def expect_each_serves(admission: Admission, findings: Findings) -> int:
    """Returns how many there are."""
    release, cluster = admission.release, admission.environment.cluster

    def verified() -> int:
        ready = [(w, each) for w in release.webhooks() for each in backends_of(cluster, w) if is_ready(each.pod)]
        for webhook, backend in ready:
            try:
                backend.served(cluster, ca_bundle_of(webhook))
            except OSError as error:
                raise AssertionError(f"{webhook['name']} cannot call {name_of(backend.pod)}: {error}") from None
        return len({name_of(backend.pod) for _, backend in ready})

    def alike() -> None:
        """The API server keeps its connections, so a load may never reach a new pod."""
        hook, pod = webhook_and_its_pod(admission)
        callers = [DirectCaller(cluster, hook, each) for each in backends_of(cluster, hook) if is_ready(each.pod)]
        mutates = {caller.pod_name: caller.mutates(pod, admission.sandbox.namespace) for caller in callers}
        idle = [name for name, does in mutates.items() if not does]
        expect(len(idle) in (0, len(mutates)), f"{', '.join(idle)} does not mutate a pod that another replica does")

    replicas = eventually("each replica to be trusted", verified, timeout=Timeout.CONTROLLER, in_a_row=2)
    eventually("each replica to do as the others", alike, timeout=Timeout.CONTROLLER)
    admission.await_webhook()
    burst(admission, pods=60, concurrency=20, findings=findings)
    return replicas


def values_for_two(environment: Environment, release: Release, workloads: Sequence[Json]) -> Json | None:
    """Values that give a workload two replicas and other pods, as when a chart then turns on leader election."""
    if environment.target.plain:
        return None

    def specs(objects: Sequence[Json]) -> list[Json]:
        return [obj["spec"] for obj in objects if title_of(obj) in map(title_of, workloads)]

    shipped = [spec["template"]["spec"] for spec in specs(environment.installer.objects)]
    for values in _counts_set_to_two(environment.helm.show("values", environment.target.chart)):
        scaled = specs(environment.installer.render(release.chart_with(values)))
        if any(spec.get("replicas") == 2 and dig(spec, "template", "spec") not in shipped for spec in scaled):
            return values
    return None


def _counts_set_to_two(defaults: Json) -> Iterator[Json]:
    for key, value in defaults.items():
        if isinstance(value, dict):
            yield from ({key: inner} for inner in _counts_set_to_two(value))
        elif "replica" in str(key).lower() and type(value) is int:
            yield {key: 2}
