from podconform.checks.configuration.forbidden import refusals_in
from podconform.engine.practices import ready_backends, review_webhook
from podconform.kube.api import ApiError
from podconform.review.practices import Level, Rule

WEBHOOK = {
    "clientConfig": {"service": {"name": "hook", "namespace": "home"}},
    "failurePolicy": "Ignore",
    "reinvocationPolicy": "IfNeeded",
    "sideEffects": "None",
    "timeoutSeconds": 30,
}


class Refusing:
    def list(self, *arguments, **options):
        raise ApiError(403, "is forbidden")

    find = list


def test_missing_permissions_leave_the_other_findings():
    found = {finding.rule: finding.level for finding in review_webhook(Refusing(), WEBHOOK)}

    unread = (Rule.BACKENDS, Rule.NAMESPACES, Rule.SYSTEM_OBJECTS, Rule.PRIVILEGES)
    assert found == {Rule.TIMEOUT: Level.ADVICE, Rule.CA_BUNDLE: Level.MUST} | dict.fromkeys(unread, Level.UNCHECKED)


def test_a_pod_in_two_slices_is_one_backend_and_an_unready_one_is_none():
    class DualStack:
        def list(self, *arguments, **options):
            pods = [{"targetRef": {"name": name}, "conditions": {"ready": name == "a"}} for name in "ab"]
            return [{"endpoints": pods}, {"endpoints": pods}, {"endpoints": None}]

    assert ready_backends(DualStack(), WEBHOOK) == 1


def test_a_retried_refusal_counts_once_and_can_be_asked_again():
    line = (
        r'E1225 %s "Failed" err="leases.coordination.k8s.io \"lock\" is forbidden: User '
        r"\"system:serviceaccount:home:s\" cannot update resource \"leases/status\" in API group "
        r'\"coordination.k8s.io\" in the namespace \"home\""'
    )

    (refusal,) = refusals_in("\n".join([line % "06:00", "started", line % "06:01"]))

    assert refusal.access["user"] == "system:serviceaccount:home:s"
    assert refusal.access["resourceAttributes"] == {
        "name": "lock",
        "verb": "update",
        "resource": "leases",
        "subresource": "status",
        "group": "coordination.k8s.io",
        "namespace": "home",
    }


def test_other_clients_refusals_count_but_the_word_alone_does_not():
    (refusal,) = refusals_in("--forbidden-labels=a\nspec.nodeName: Forbidden: may not be set\nGET: 403 Forbidden")

    assert (refusal.text, refusal.access) == ("GET: 403 Forbidden", None)
