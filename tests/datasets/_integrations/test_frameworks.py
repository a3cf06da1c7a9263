"""Real processes on loopback, under plain DDP, Lightning and Accelerate."""

import json
from pathlib import Path

import pytest
from support import torchrun

pytestmark = pytest.mark.slow


def run(script, *arguments, ranks=2):
    torchrun(Path(__file__).with_name(script), *arguments, ranks=ranks)
    return [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(ranks)]


def flat(batches):
    return [one for batch in batches for one in batch]


def assert_three_padded_epochs(first, second):
    assert first["weights"] == second["weights"]
    assert len(first["train"]) == len(second["train"]) == 9
    epochs = [flat(first["train"][at : at + 3] + second["train"][at : at + 3]) for at in (0, 3, 6)]
    assert all(len(one) == 10 and set(one) == set(range(9)) for one in epochs)
    assert epochs[0] != epochs[1]


def assert_resumed_at_step_four(unbroken, resumed):
    assert (resumed["train"], resumed["weights"]) == (unbroken["train"][4:], unbroken["weights"])


def assert_warned_once(warned, *words):
    assert len(warned) == 1 and all(word in warned[0] for word in words), warned


def assert_the_means_of_a_stock_loader(ranks):
    for rank in ranks:
        assert not rank["means warned"]
        for means in rank["means"]:
            assert means["ours"] == pytest.approx(means["stock"]) and means["ours"]["constant"] == 1


def test_plain_torch():
    first, second = run("plain_rank.py", 0)
    assert_three_padded_epochs(first, second)
    assert sorted(flat(first["val"] + second["val"])) == [9, 10, 11, 12, 13]
    assert (first["lone"], second["lone"]) == ([[9]], [])
    assert first["state"] == second["state"] and first["unsharded"] == [5, 5]
    assert not first["warned"]
    torchrun(Path(__file__).with_name("plain_rank.py"), 4, expect=1)
    assert_resumed_at_step_four(first, run("plain_rank.py", 0)[0])


def test_lightning_and_fabric_on_two_ranks():
    pytest.importorskip("lightning")
    first, second = ranks = run("lightning_rank.py")
    assert_the_means_of_a_stock_loader(ranks)
    for route in range(2):
        assert_three_padded_epochs(first["resumed"][route][0], second["resumed"][route][0])
    five, one = (sorted(first["predicted"][n] + second["predicted"][n]) for n in range(2))
    assert five == sorted(first["stock predicted"] + second["stock predicted"])
    assert five == [[index, 9 + index] for index in range(5)] and one == [[0, 9]]
    for rank in ranks:
        for unbroken, resumed in rank["resumed"]:
            assert_resumed_at_step_four(unbroken, resumed)
        ours, stock = rank["overfit"]
        assert ours == stock and ours["train"] == ours["train"][:2] * 3
        assert rank["fabric"][0] == rank["fabric"][1]
        assert not rank["warned"]
        assert_warned_once(rank["unsharded"], "Lightning", "all the samples", "shard=")
        assert_warned_once(rank["unequal"], "2 to 3 samples", "shard=")
        assert_warned_once(rank["no indices"], "BasePredictionWriter")


def test_lightnings_means_on_three_ranks():
    pytest.importorskip("lightning")
    assert_the_means_of_a_stock_loader(run("lightning_rank.py", "means", ranks=3))


def test_accelerate():
    pytest.importorskip("accelerate")
    for rank in run("accelerate_rank.py"):
        ours = rank["ours"]
        assert ours == rank["stock"]
        assert ours["stepped"] == [False, True, True] and len(ours["rest"]) == 1
        assert ours["resumed"] == ours["unbroken"]
        assert flat(ours["gathered"]) == [9, 10, 11, 12, 13]
        assert rank["draws"] == [True, True]
        assert_warned_once(rank["unsharded"], "Accelerate", "all the samples", "shard=")
        assert_warned_once(rank["unequal"], "2 to 3 samples", "shard=")
        assert_warned_once(rank["padded"], "gather_for_metrics")
        assert_warned_once(rank["accumulated"], "accumulation")
        assert not rank["harmless"]
