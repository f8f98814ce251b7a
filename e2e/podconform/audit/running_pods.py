"""Goes through a cluster's pods, and keeps only what is to be reported."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from podconform.audit.stored_pods import (
    NoTemplate,
    Template,
    compare,
    compare_with_record,
    creators_fields,
    read_template,
    source_of,
)
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, name_of
from podconform.common.text import one_line
from podconform.kube.api import Api, ApiError, pages
from podconform.pods.advice import brief_advice
from podconform.pods.changes import Change, describe
from podconform.reporting.checklist import result_of
from podconform.reporting.report import CheckResult

_KEEPS_TEMPLATE = "Its pods MUST have all that their template has, or that their creator sent."
_ALL_COMPARED = "Every pod MUST have been compared with its template, or with what its creator sent."
_EXAMPLES = 3
_READERS = 8


@dataclass
class _Pods:
    """Some pods that have one finding in common."""

    count: int = 0
    examples: list[str] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)

    def add(self, name: str, changes: Sequence[Change] = ()) -> None:
        self.count += 1
        self.examples = [*self.examples, name][:_EXAMPLES]
        self.changes |= {change.path: change for change in changes}

    def __str__(self) -> str:
        more = ", ..." if self.count > len(self.examples) else ""
        return one_line(f"{self.count:,} of the pods ({', '.join(self.examples)}{more})", 1000)


class RunningAudit:
    def __init__(self, api: Api, minor: int, owns: Sequence[str] = ()) -> None:
        self._api, self._minor, self._owns = api, minor, owns
        self._seen = self._compared = self._by_record = 0
        self._damaged: dict[str, _Pods] = defaultdict(_Pods)  # these three by workload
        self._unsure: dict[str, _Pods] = defaultdict(_Pods)
        self._unread: dict[tuple[str, str], _Pods] = defaultdict(_Pods)
        self._left_out: dict[str, _Pods] = defaultdict(_Pods)  # by the reason

    def run(self, namespace: str | None) -> list[CheckResult]:
        doubts = []
        try:
            with ThreadPoolExecutor(_READERS) as readers:
                for page in pages(self._api, "Pod", namespace):
                    sources = list(dict.fromkeys(map(source_of, page)))
                    templates = dict(zip(sources, readers.map(partial(read_template, self._api), sources), strict=True))
                    for pod in page:
                        self._look_at(pod, templates[source_of(pod)])
        except ApiError as error:
            if not self._seen:
                hint = "; --namespace reads only one" if error.status == 403 and not namespace else ""
                raise CannotTell(f"cannot read the pods: {error}{hint}") from None
            doubts.append(one_line(f"It stopped after {self._seen:,} pods: {error}", 1000))
        return [*self._workloads(), self._overall(doubts)]

    def _look_at(self, pod: Json, template: Template | NoTemplate) -> None:
        self._seen += 1
        source = source_of(pod)
        workload = source.title if source else f"Pod {pod['metadata']['namespace']}/{name_of(pod)}"
        if isinstance(template, Template):
            workload, comparison = template.workload, compare(template, pod, self._owns)
        elif fields := creators_fields(pod):
            self._by_record += 1
            comparison = compare_with_record(fields, pod, self._minor, self._owns)
        else:
            self._left_out[template.reason].add(f"{pod['metadata']['namespace']}/{name_of(pod)}")
            return
        self._compared += 1
        if comparison.lost:
            self._damaged[workload].add(name_of(pod), comparison.lost)
        elif comparison.unsure:
            self._unsure[workload].add(name_of(pod), comparison.unsure)
        elif isinstance(template, NoTemplate) and not template.is_expected:
            self._unread[workload, template.reason].add(name_of(pod))

    def _workloads(self) -> list[CheckResult]:
        failures: dict[str, list[str]] = defaultdict(list)
        doubts: dict[str, list[str]] = defaultdict(list)
        for workload, pods in self._damaged.items():
            failures[workload] += [f"{pods} lost:", *describe(list(pods.changes.values()))]
        for workload, pods in self._unsure.items():
            doubts[workload].append(f"{pods} lack this, but an earlier template or a closed feature gate may be why:")
            doubts[workload] += describe(list(pods.changes.values()))
        for (workload, reason), pods in self._unread.items():
            doubts[workload].append(f"{pods} {one_line(reason, 1000)}")
        results = []
        for workload in failures | doubts:
            failure, doubt = "\n".join(failures[workload]), "\n".join(doubts[workload])
            results.append(result_of(f"audit/{workload}", _KEEPS_TEMPLATE, failure, doubt))
            results[-1].notes = [doubt] if failure and doubt else []
        return results

    def _overall(self, doubts: list[str]) -> CheckResult:
        if not self._seen:
            doubts.append("There are no pods.")
        if self._unread:
            doubts.append("The templates of some pods could not be read.")
        for reason, pods in self._left_out.items():
            doubts.append(f"Not compared: {pods} {one_line(reason)}, and have no managedFields.")
        result = result_of("audit/the running pods", _ALL_COMPARED, doubt="\n".join(doubts))
        result.notes = [f"Compared {self._compared:,} of {self._seen:,} pods."]
        if self._by_record:
            result.notes.append(f"{self._by_record:,} have no template, so only a field that is gone would show.")
        result.notes += brief_advice([change for pods in self._damaged.values() for change in pods.changes.values()])
        return result
