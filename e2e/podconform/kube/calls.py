"""The API server's own word on which mutating webhooks and policies it called."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from podconform.common.mutators import POLICY_PREFIX
from podconform.kube.api import Api

_REQUESTS = "apiserver_admission_webhook_request_total"
_REJECTIONS = "apiserver_admission_webhook_rejection_count"
_FAILED_OPEN = "apiserver_admission_webhook_fail_open_count"
_POLICY_RUNS = "apiserver_mutating_admission_policy_check_total"
_FAMILIES = _REQUESTS, _REJECTIONS, _FAILED_OPEN, _POLICY_RUNS

# The suite reads /metrics around every pod. These families make up most of it, and the suite needs none.
# Name no gauge here: the API server panics when it deletes from a disabled one.
_BULKY_METRICS = """
    apiserver_cache_list_fetched_objects_total apiserver_cache_list_returned_objects_total apiserver_cache_list_total
    apiserver_flowcontrol_request_execution_seconds apiserver_flowcontrol_request_wait_duration_seconds
    apiserver_flowcontrol_work_estimated_seats apiserver_request_body_size_bytes apiserver_request_duration_seconds
    apiserver_request_filter_duration_seconds apiserver_request_sli_duration_seconds apiserver_request_total
    apiserver_response_sizes apiserver_selfrequest_total apiserver_storage_list_evaluated_objects_total
    apiserver_storage_list_fetched_objects_total apiserver_storage_list_returned_objects_total
    apiserver_storage_list_total apiserver_watch_cache_read_wait_seconds apiserver_watch_events_sizes
    apiserver_watch_events_total etcd_request_duration_seconds etcd_requests_total
    field_validation_request_duration_seconds apiserver_admission_controller_admission_duration_seconds
    apiserver_admission_step_admission_duration_seconds apiserver_admission_step_admission_duration_seconds_summary
    apiserver_admission_webhook_admission_duration_seconds apiserver_admission_match_condition_evaluation_seconds
    apiserver_request_timestamp_comparison_time authentication_duration_seconds authorization_duration_seconds
    authentication_token_cache_request_duration_seconds rest_client_request_duration_seconds
    rest_client_request_size_bytes rest_client_response_size_bytes workqueue_queue_duration_seconds
    workqueue_work_duration_seconds apiserver_flowcontrol_request_queue_length_after_enqueue
"""
DISABLED_METRICS = ",".join(_BULKY_METRICS.split())  # for the API server's --disabled-metrics
DISABLED_METRICS_TRIED_UP_TO = 36


@dataclass(frozen=True)
class Calls:
    made: int = 0  # for one operation, whatever came of them
    answered: int = 0  # of those, the ones that the webhook allowed
    failed_open: int = 0  # ignored failures, for any operation
    denied: int = 0
    crashed: int = 0  # of the denied, those with a code of 500 or more
    by_name: Counter[str] = field(default_factory=Counter, compare=False)  # those that were made

    def __add__(self, other: "Calls") -> "Calls":
        return Calls(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    def __sub__(self, earlier: "Calls") -> "Calls":
        return Calls(**{name: count - getattr(earlier, name) for name, count in vars(self).items()})

    def __str__(self) -> str:
        return f"the API server made {self.made} calls: {self.answered} answered, {self.failed_open} failed open"


def count_calls(api: Api, names: Collection[str], operation: str = "CREATE", ignored: Collection[str] = ()) -> Calls:
    """The totals since the API server started, for the mutators of these names."""
    return sum_calls(read_calls(api, operation, ignored), names)


def sum_calls(calls: Mapping[str, Calls], names: Collection[str]) -> Calls:
    return sum((calls[name] for name in calls.keys() & {*names}), Calls())


def read_calls(api: Api, operation: str = "CREATE", ignored: Collection[str] = ()) -> defaultdict[str, Calls]:
    """By each mutator's name. An empty `operation` stands for all.

    A policy's call is one run of one of its mutations, for any operation. `ignored` names those that fail open.
    """
    from prometheus_client.parser import text_string_to_metric_families  # slow to import, and a probe reads none

    page = api.request("GET", "/metrics", accept="text/plain").body.decode()
    # The page has tens of thousands of lines, and the parser is slow.
    wanted = "\n".join(line for line in page.split("\n") if line.startswith(_FAMILIES))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in (sample for family in text_string_to_metric_families(wanted) for sample in family.samples):
        name = POLICY_PREFIX + sample.labels["policy"] if sample.name == _POLICY_RUNS else sample.labels["name"]
        for key in _counted_as(sample.name, sample.labels, operation, name in ignored):
            counts[name][key] += int(sample.value)
    return defaultdict(Calls, {name: Calls(by_name=Counter({name: n["made"]}), **n) for name, n in counts.items()})


def _counted_as(family: str, labels: Mapping[str, str], operation: str, fails_open: bool) -> Sequence[str]:
    if family == _POLICY_RUNS:
        if labels["error_type"] == "no_error":
            return "made", "answered"
        return ("made", "failed_open") if fails_open else ("made",)
    if labels["type"] != "admit":
        return ()
    if family.startswith(_FAILED_OPEN):
        return ("failed_open",)
    if operation not in ("", labels["operation"]):
        return ()
    if family == _REQUESTS:
        return ("made", "answered") if (labels["code"], labels["rejected"]) == ("200", "false") else ("made",)
    if labels["error_type"] != "no_error":
        return ()
    return ("denied", "crashed") if int(labels["rejection_code"]) >= 500 else ("denied",)
