import os
import resource
import signal
import sys

import pytest

from podconform.common import free_text

# A shell's background job ignores SIGINT, and so would every process that a test then sends Ctrl-C to.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("GITHUB_ACTIONS", None)  # or each failure that a test stages would become an annotation
os.environ["PODCONFORM_DIFF_KEY"] = "the key of the tests, and no secret"  # or one would be kept in the home folder

# macOS gives a shell 256 open files, and some tests hold more connections.
_soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, min(_hard, 8192)), _hard))


@pytest.fixture(autouse=True)
def no_free_text_of_other_tests(monkeypatch):
    for registry in "_names", "_name_words", "_texts", "_spellings", "_ends":
        monkeypatch.setattr(free_text, registry, type(getattr(free_text, registry))())


def pytest_itemcollected(item):
    if sys.platform == "linux":
        return
    if marker := item.get_closest_marker("linux"):
        item.add_marker(pytest.mark.skip(reason=f"needs Linux: {marker.args[0]}"))
    elif item.get_closest_marker("cluster"):
        item.add_marker(pytest.mark.skip(reason="needs Linux: it starts a control plane"))


def pytest_collection_modifyitems(items):
    """The longest files first, so that no worker is left to run one alone at the end."""
    with_cluster = {item.path for item in items if item.get_closest_marker("cluster")}
    items.sort(key=lambda item: (item.path.name != "test_end_to_end.py", item.path not in with_cluster))
