"""Lets pickles from 0.1.0 find their classes, as in a file of saved batches."""

from __future__ import annotations

import sys

from multiled.datasets._data import batch

sys.modules["multiled.datasets._loading.batch"] = batch
