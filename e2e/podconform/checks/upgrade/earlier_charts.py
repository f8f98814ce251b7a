"""An upgrade from an earlier chart under load, and which of the two charts is to blame for a missed pod."""

from contextlib import suppress

from podconform import (
    Admission,
    Environment,
    Findings,
    Outages,
    Release,
    Sandbox,
    TimedOut,
    Timeout,
    eventually,
    expect,
    precondition,
    steady_load,
)
from podconform.kube.workloads import expect_none_stopping
from podconform.target.model import Chart

_RESTARTS = 2  # a pod that does not drain may get through one restart by luck


class EarlierChart:
    def __init__(self, environment: Environment, sandbox: Sandbox, findings: Findings, name: str, chart: Chart) -> None:
        self._environment, self._sandbox, self._findings = environment, sandbox, findings
        self._name, self._chart = name, chart
        self._misses = ""

    def install(self) -> Release:
        return self._environment.install(chart=self._chart)

    def upgrade(self, release: Release) -> None:
        """Under load, if the earlier release mutates the target's pods. `expect_none_missed` has the result."""
        if not (admission := self._admission_to_load(release)):
            release.upgrade()
            return
        upgraded = False
        try:
            with steady_load(admission, self._findings) as load:
                release.upgrade()
                upgraded = True
                with suppress(TimedOut):  # a pod that stays is a leftover, and is reported as one
                    eventually(
                        "the old pods to go",
                        lambda: expect_none_stopping(release.api, release.namespace),
                        timeout=Timeout.ROLLOUT,
                        in_a_row=3,
                    )
                with suppress(TimedOut):  # the load itself says that it was too thin
                    eventually(
                        "enough pods", lambda: expect(load.has_enough, "too few were sent"), timeout=Timeout.ADMISSION
                    )
        except AssertionError as error:
            if not upgraded:
                raise
            # A call to the old webhook may fail open and miss nothing, where the new one already runs beside it.
            if load.missed:
                self._misses = str(error)

    def expect_none_missed(self) -> None:
        """Only warns if the earlier webhook also misses pods when it is merely restarted. This replaces the release."""
        if not self._misses:
            return
        if self._misses_pods_in_a_restart():
            self._findings.warn(
                f"from {self._name}: the earlier webhook misses pods whenever its own are replaced,"
                f" and so did the upgrade: {self._misses.splitlines()[0]}"
            )
        else:
            raise AssertionError(f"{self._misses}\nA rolling restart of the earlier webhook misses none.")

    def _admission_to_load(self, release: Release) -> Admission | None:
        try:
            admission = Admission(self._environment, release, self._sandbox)
            admission.mutate(self._environment.examples.pod("plain"))
        except AssertionError as error:
            self._findings.note(f"from {self._name}: no load, as it does not mutate the target's pods: {error}")
            return None
        return admission

    def _misses_pods_in_a_restart(self) -> bool:
        with precondition():
            release = self.install()
            admission = Admission(self._environment, release, self._sandbox)
            outages = Outages(self._environment.cluster, release)
        try:
            with steady_load(admission) as load, precondition():
                for _ in range(_RESTARTS):
                    if not load.missed:
                        outages.restart_webhook()
        except AssertionError:
            return True
        return False
