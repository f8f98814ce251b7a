import json
import subprocess
import sys

import pytest

from podconform.kube.api import ApiError, Reply
from podconform_fixtures.faults.cases import TARGETS


def test_a_login_page_in_place_of_the_api_is_a_clear_error():
    with pytest.raises(ApiError, match="not an API object"):
        Reply(b"<html>Sign in</html>", []).json()


@pytest.mark.cluster
def test_a_call_that_failed_open_comes_with_the_api_servers_reason(tmp_path):
    flags = ["--provider=embedded", f"--target={TARGETS / 'dead-webhook.yaml'}", f"--out={tmp_path}"]

    done = subprocess.run([sys.executable, "-m", "podconform", "run", *flags, "--timeout-scale=0.3", "-k", "image-v"])

    [run] = json.loads((tmp_path / "conformance.json").read_text())["runs"]
    assert (done.returncode, "Connection refused" in run["error"].partition("\n")[0]) == (2, True), run["error"]
