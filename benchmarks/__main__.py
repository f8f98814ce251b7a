"""`make bench`: every figure beside its target. Exits with 1 when one is missed."""

import argparse
import importlib
import tempfile
from pathlib import Path

NAMES = (
    "probe_memory",
    "probe_time",
    "probe_growth",
    "review_cost",
    "running_audit",
    "audit_growth",
    "cache_growth",
    "bad_day",
    "extender_growth",
    "extender_memory",
    "admission_rate",
    "time_to_verdict",
    "time_to_failure",
    "steadiness",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    missed = False
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for figure in importlib.import_module(f"benchmarks.{name}").measure(Path(folder)):
                print(figure, flush=True)
                missed |= not figure.met
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
