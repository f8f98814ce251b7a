import signal

# A shell's background job ignores SIGINT, and so would every process that a test then sends Ctrl-C to.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The longest files first, so that no worker is left to run one alone at the end."""
    with_cluster = {item.path for item in items if item.get_closest_marker("cluster")}
    items.sort(key=lambda item: (item.path.name != "test_end_to_end.py", item.path not in with_cluster))
