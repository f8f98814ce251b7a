import pytest

from podconform.cluster.api import ApiError, Reply
from podconform.core.redaction import redact
from podconform.harness.evidence import register_credentials_in


def test_a_credential_in_a_plain_variable_is_masked_and_other_values_stay():
    env = [{"name": "DB_PASSWORD", "value": "hunter2hunter2"}, {"name": "DB_HOST", "value": "database.example"}]

    register_credentials_in({"spec": {"containers": [{"name": "app", "env": env}]}})

    assert redact("value: hunter2hunter2, value: database.example") == "value: [redacted], value: database.example"


def test_a_login_page_in_place_of_the_api_is_a_clear_error():
    with pytest.raises(ApiError, match="not an API object"):
        Reply(b"<html>Sign in</html>", []).json()
