import json
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from published import publish, stored
from support import epoch, torchrun

from multiled.datasets import Loader, get_dataset


@pytest.mark.slow
def test_the_real_smear_trains_on_two_ranks_from_its_address(published, downloaded_smear):
    server = published[0]
    address = publish(server, downloaded_smear, "/smear.h5")
    torchrun(Path(__file__).with_name("remote_rank.py"), address, downloaded_smear)
    ranks = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2)]
    for remote, local in ranks:
        assert remote == local and len(set(remote["train"])) > 2
    (first, _), (second, _) = ranks
    assert first["weights"] == second["weights"] and first["train"] != second["train"]

    train = get_dataset(address)
    server.requests.clear()
    assert_array_equal(epoch(Loader(train, 4))[1], stored(downloaded_smear, "y")[train.indices])
    assert server.requests == []  # between them, the ranks have filled one cache
