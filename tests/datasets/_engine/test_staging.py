"""Lazy arrays are read by the planes and windows that are wanted, on all threads."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import epoch, noise

from multiled.datasets import LedDataset, Loader
from multiled.transforms import CenterCrop, Illuminate, SelectLeds


class Recorded:
    def __init__(self, array, chunks=None, meeting=None):
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, chunks
        self.shapes, self.threads, self.meeting = [], set(), meeting

    def __getitem__(self, index):
        self.shapes.append(self.array[index].shape)
        if self.meeting and threading.get_ident() not in self.threads:
            self.threads.add(threading.get_ident())
            self.meeting.wait(timeout=30)
        return self.array[index].copy()


@pytest.mark.parametrize("dtype", ["f2", "g"])
def test_three_far_channels_are_three_planes(dtype):
    x = Recorded(noise(2, 675, 8, 8, dtype=dtype))
    dataset = LedDataset(x, transform=[SelectLeds([562, 112, 337]), CenterCrop(4)])
    found = epoch(Loader(dataset, 2))[0]
    assert_array_equal(found, x.array[:, [562, 112, 337], 2:6, 2:6].astype("f4"))
    assert x.shapes == [(1, 4, 4)] * 6


def test_a_chunk_is_read_once():
    x = Recorded(noise(1, 675, 4, 4), chunks=(1, 225, 4, 4))
    dataset = LedDataset(x, transform=SelectLeds([3, 9, 100, 500, 501]))
    assert_array_equal(dataset[0][0], x.array[0, [3, 9, 100, 500, 501]])
    assert x.shapes == [(98, 4, 4), (2, 4, 4)]


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("mixes", [False, True])
def test_one_batch_is_read_on_every_thread_at_once(batch_size, mixes):
    x = Recorded(
        np.arange(batch_size * 216, dtype="u2").reshape(-1, 6, 6, 6), meeting=threading.Barrier(3)
    )
    dataset = LedDataset(x, transform=Illuminate("all") if mixes else None)
    found = epoch(Loader(dataset, batch_size, num_workers=3))[0]
    assert_array_equal(found, x.array.sum(axis=1, keepdims=True) if mixes else x.array)
    assert len(x.threads) == 3 and sum(map(np.prod, x.shapes)) == x.array.size
