import tempfile
from pathlib import Path

from benchmarks.servers import cache_growth, extender_growth, review_cost


def main() -> int:
    missed = False
    for benchmark in (review_cost, cache_growth, extender_growth):
        with tempfile.TemporaryDirectory() as folder:
            for figure in benchmark.measure(Path(folder)):
                print(figure, flush=True)
                missed |= not figure.met
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
