import os
import signal
import threading
import traceback

import h5py
import numpy as np
import pytest
import torch
from support import assert_same, epoch, noise

from multiled.datasets import LedDataset, Loader
from multiled.transforms import Illuminate, Normalize

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]
X, Y = noise(24, 2, 128, 128), np.arange(24)


def passes_in_a_child(work):
    """Whether `work` returns in a forked child, without an error and without hanging."""
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_a_new_loader_works_after_the_parent_has_used_torchs_threads(workers):
    # The second normalisation is torch's, and large enough for it to want threads.
    dataset = LedDataset(X, Y, transform=[Illuminate("all"), Normalize(0, 2)])
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = epoch(Loader(dataset, 24, num_workers=0))

        def work():
            (batch,) = Loader(dataset, 24, num_workers=workers)
            assert_same([one.numpy() for one in batch], expected)
            assert torch.get_num_threads() == 2

        assert passes_in_a_child(work)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_inherited_iterator_works_or_raises_and_the_parents_goes_on(workers):
    loader = Loader(LedDataset(X, Y), 2, num_workers=workers)
    batches = iter(loader)
    next(batches)

    def work():
        if workers:
            with pytest.raises(RuntimeError, match="before the process was forked"):
                list(batches)
        else:
            assert [y.tolist() for _, y in batches] == Y[2:].reshape(-1, 2).tolist()
        assert_same([np.concatenate([x.numpy() for x, _ in loader])], [X])

    assert passes_in_a_child(work)
    assert_same(epoch(batches), (X[2:], Y[2:]))


def test_forks_while_other_threads_start_pools_and_read_hdf5(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=X[:4, :, :8, :8], chunks=(1, 1, 8, 8))
    with h5py.File(tmp_path / "x.h5") as file:
        dataset, stop = LedDataset(file["x"]), threading.Event()

        def one_epoch():
            (batch,) = Loader(dataset, 4, num_workers=2)
            assert_same([batch.x.numpy()], [X[:4, :, :8, :8]])

        def keep_busy():
            while not stop.is_set():
                one_epoch()

        busy = threading.Thread(target=keep_busy)
        busy.start()
        try:
            assert all(passes_in_a_child(one_epoch) for _ in range(10))
        finally:
            stop.set()
            busy.join()
