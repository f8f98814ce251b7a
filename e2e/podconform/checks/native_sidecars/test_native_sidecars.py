from podconform import (
    Admission,
    Capability,
    Examples,
    Feature,
    Json,
    Timeout,
    dig,
    eventually,
    expect,
    named,
    requires,
    with_overlay,
)
from podconform.engine.running import ending_of, unless_held_up

RESTART_POLICY = "/spec/initContainers/*/restartPolicy"


def init_containers(pod: Json) -> list[tuple[str, str | None]]:
    return [(entry["name"], entry.get("restartPolicy")) for entry in pod["spec"].get("initContainers", [])]


@requires(Feature.NATIVE_SIDECARS)
def test_restart_policy_kept_on_mutated_pod(admission: Admission, examples: Examples) -> None:
    """A pod that the webhook mutates MUST keep its sidecar's `restartPolicy`."""
    for result in admission.mutate(examples.pod("native-sidecar")):
        result.assert_intact()
        result.assert_kept(RESTART_POLICY, ("sidecar", "Always") in init_containers(result.stored))


@requires(Feature.NATIVE_SIDECARS)
def test_restart_policy_kept_on_untouched_pod(admission: Admission, examples: Examples) -> None:
    """A pod that the webhook sees and leaves MUST keep its sidecar's `restartPolicy`."""
    for result in admission.pass_through(examples.pod("native-sidecar")):
        result.assert_intact()


@requires(Feature.NATIVE_SIDECARS)
def test_order_kept(admission: Admission, examples: Examples) -> None:
    """Sidecars and init containers MUST keep their order, and each its own `restartPolicy`."""
    pod = examples.pod("sidecars-among-init-containers")
    sent = init_containers(pod)  # without a trigger's own, which the target may allow it to move

    for result in admission.mutate(pod):
        result.assert_intact()
        result.assert_kept(RESTART_POLICY, [each for each in init_containers(result.stored) if each in sent] == sent)


@requires(Feature.NATIVE_SIDECARS)
def test_sidecar_with_probes_admitted(admission: Admission, examples: Examples) -> None:
    """A sidecar with probes, which no plain init container may have, MUST be admitted with them."""
    for result in admission.mutate(examples.pod("sidecar-with-probes")):
        result.assert_intact()
        sidecar = named(result.stored["spec"].get("initContainers"), "sidecar")
        result.assert_kept("/spec/initContainers/*/startupProbe", "startupProbe" in sidecar)


@requires(Feature.NATIVE_SIDECARS, Capability.KUBELET)
def test_sidecar_runs_before_the_app(admission: Admission, examples: Examples) -> None:
    """In a mutated pod, the sidecar MUST be up, and still running, when the app starts."""
    result = admission.run(pod := examples.pod("sidecar-with-probes"))
    result.assert_intact()

    with unless_held_up(admission.sandbox, pod, admission.environment.target.trigger):
        saw = ending_of(admission.sandbox, result.stored, "app").get("message")
        assert saw == "the sidecar answered", f"the app reports {saw!r}"


@requires(Feature.NATIVE_SIDECARS, Capability.KUBELET)
def test_job_completes(admission: Admission, examples: Examples) -> None:
    """A Job MUST complete while its sidecar would run for ever."""
    example, trigger = examples.pod("native-sidecar"), admission.environment.target.trigger
    pod = with_overlay(example, trigger)
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}}
    template = {"metadata": pod["metadata"], "spec": pod["spec"]}

    def completed() -> None:
        status = admission.sandbox.refresh(job)["status"]
        conditions = {entry["type"] for entry in dig(status, "conditions", default=[]) if entry["status"] == "True"}
        pods = admission.sandbox.api.list("Pod", admission.sandbox.namespace)
        lost = any(("sidecar", None) in init_containers(stored) for stored in pods)
        why = "its sidecar has lost `restartPolicy`, so the app waits for it" if lost else f"its status is {status}"
        expect("Complete" in conditions, f"with {admission.webhook} in the path, {why}")

    with admission.answering():
        admission.store(job | {"spec": {"backoffLimit": 0, "template": template}})
        with unless_held_up(admission.sandbox, example, trigger):
            eventually("the Job to complete", completed, timeout=Timeout.WORK)
