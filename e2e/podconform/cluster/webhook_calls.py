"""The API server's own word on which mutating webhooks it called."""

from collections.abc import Collection
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from podconform.cluster.api import Api

_REQUESTS = "apiserver_admission_webhook_request_total"
_FAILED_OPEN = "apiserver_admission_webhook_fail_open_count"


@dataclass(frozen=True)
class Calls:
    made: int = 0  # for one operation, whatever came of them
    answered: int = 0  # of those, the ones that the webhook allowed
    failed_open: int = 0  # ignored failures, for any operation

    def __sub__(self, earlier: "Calls") -> "Calls":
        return Calls(self.made - earlier.made, self.answered - earlier.answered, self.failed_open - earlier.failed_open)

    def __str__(self) -> str:
        return f"the API server made {self.made} calls: {self.answered} answered, {self.failed_open} failed open"


def count_calls(api: Api, webhooks: Collection[str], operation: str = "CREATE") -> Calls:
    """The totals since the API server started, for the webhooks of these names."""
    return parse_calls(read_metrics(api), webhooks, operation)


def read_metrics(api: Api) -> str:
    """Only the lines about webhook calls: the page has tens of thousands, and the parser is slow."""
    page = api.request("GET", "/metrics", accept="text/plain").body.decode()
    return "\n".join(line for line in page.split("\n") if line.startswith((_REQUESTS, _FAILED_OPEN)))


def parse_calls(metrics: str, webhooks: Collection[str], operation: str = "CREATE") -> Calls:
    made = answered = failed_open = 0
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            labels, count = sample.labels, int(sample.value)
            if labels["name"] not in webhooks or labels["type"] != "admit":
                continue
            if sample.name == _FAILED_OPEN:
                failed_open += count
            elif labels["operation"] == operation:
                made += count
                answered += count if (labels["code"], labels["rejected"]) == ("200", "false") else 0
    return Calls(made, answered, failed_open)
