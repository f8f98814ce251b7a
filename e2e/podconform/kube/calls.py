"""The API server's own word on which mutating webhooks it called."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

from podconform.kube.api import Api

_REQUESTS = "apiserver_admission_webhook_request_total"
_REJECTIONS = "apiserver_admission_webhook_rejection_count"
_FAILED_OPEN = "apiserver_admission_webhook_fail_open_count"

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


@dataclass(frozen=True)
class Calls:
    made: int = 0  # for one operation, whatever came of them
    answered: int = 0  # of those, the ones that the webhook allowed
    failed_open: int = 0  # ignored failures, for any operation
    denied: int = 0
    crashed: int = 0  # of the denied, those with a code of 500 or more
    by_name: Counter[str] = field(default_factory=Counter, compare=False)  # those that were made

    def __sub__(self, earlier: "Calls") -> "Calls":
        return Calls(**{name: count - getattr(earlier, name) for name, count in vars(self).items()})

    def __str__(self) -> str:
        return f"the API server made {self.made} calls: {self.answered} answered, {self.failed_open} failed open"


def count_calls(api: Api, webhooks: Collection[str], operation: str = "CREATE") -> Calls:
    """The totals since the API server started, for the webhooks of these names."""
    return parse_calls(read_metrics(api), webhooks, operation)


def read_metrics(api: Api) -> str:
    """Only the lines about webhook calls: the page has tens of thousands, and the parser is slow."""
    page = api.request("GET", "/metrics", accept="text/plain").body.decode()
    return "\n".join(line for line in page.split("\n") if line.startswith((_REQUESTS, _REJECTIONS, _FAILED_OPEN)))


def parse_calls(metrics: str, webhooks: Collection[str], operation: str = "CREATE") -> Calls:
    """An empty `operation` stands for all."""
    counts: Counter[str] = Counter()
    by_name: Counter[str] = Counter()
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            labels, count = sample.labels, int(sample.value)
            if labels["name"] not in webhooks or labels["type"] != "admit":
                continue
            if sample.name.startswith(_FAILED_OPEN):
                counts["failed_open"] += count
            elif operation not in ("", labels["operation"]):
                continue
            elif sample.name == _REQUESTS:
                by_name[labels["name"]] += count
                counts["answered"] += count if (labels["code"], labels["rejected"]) == ("200", "false") else 0
            elif labels["error_type"] == "no_error":
                counts["denied"] += count
                counts["crashed"] += count if int(labels["rejection_code"]) >= 500 else 0
    return Calls(made=by_name.total(), by_name=by_name, **counts)
