from podconform.core.generation.sifting import sift


def test_a_pair_that_clashes_is_found_behind_a_lone_culprit():
    def objection(batch):
        return "bad" if 0 in batch else "clash" if {3, 4} <= set(batch) else ""

    sifted = sift([list(range(8)), [8]], objection, attempts=100)

    assert sifted.removed["bad"] == [[0]]
    assert {3, 4} <= set(sifted.removed["clash"][0])
    assert not any(map(objection, sifted.kept))
    assert [8] in sifted.kept


def test_it_ends_when_everything_is_refused():
    asked = set()

    sifted = sift([list(range(1000))], lambda batch: asked.add(tuple(batch)) or "no", attempts=20)

    assert (sifted.kept, len(asked)) == ([], 21)
    assert sum(map(len, sifted.removed["no"])) == 1000
