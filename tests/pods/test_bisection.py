from podconform.pods.generation.bisection import drop_rejected


def test_a_pair_that_clashes_is_found_behind_a_lone_culprit():
    def objection(batch):
        return "bad" if 0 in batch else "clash" if {3, 4} <= set(batch) else ""

    bisected = drop_rejected([list(range(8)), [8]], objection, attempts=100)

    assert bisected.removed["bad"] == [[0]]
    assert {3, 4} <= set(bisected.removed["clash"][0])
    assert not any(map(objection, bisected.kept))
    assert [8] in bisected.kept


def test_it_ends_when_everything_is_refused():
    asked = set()

    bisected = drop_rejected([list(range(1000))], lambda batch: asked.add(tuple(batch)) or "no", attempts=20)

    assert (bisected.kept, len(asked)) == ([], 21)
    assert sum(map(len, bisected.removed["no"])) == 1000
