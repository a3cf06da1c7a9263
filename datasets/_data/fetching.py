"""Lets a stock DataLoader fetch a whole batch, where it is known whose samples it asks for.

torch's own way, a ``__getitems__`` on the data set, cannot be made safe. A user's wrapper that
forwards attributes hands it on, and the wrapper's ``__getitem__`` is then passed over. The data set
cannot tell. Only the DataLoader's fetcher knows what it was given, so its ``fetch`` is extended
here. The fetcher is private to torch. Without it, samples come one by one, with the same values.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader

# Takes a DataLoader's data set and a batch's indices. None leaves the batch to torch.
FetchSamples = Callable[[Any, Sequence[int]], Sequence[Any] | None]

_has_fetched = False


def extend_torchs_fetcher(fetch_samples: FetchSamples) -> None:
    """Offer `fetch_samples` each batch of each DataLoader, before torch fetches it."""
    fetcher_type = getattr(
        sys.modules.get("torch.utils.data._utils.fetch"), "_MapDatasetFetcher", None
    )
    if fetcher_type is None or not hasattr(fetcher_type, "fetch"):
        return
    torchs_fetch = fetcher_type.fetch

    @functools.wraps(torchs_fetch)
    def fetch(fetcher: Any, *arguments: Any, **options: Any) -> Any:
        global _has_fetched
        match fetcher, arguments:
            case object(dataset=dataset, collate_fn=collate, auto_collation=True), [indices]:
                _has_fetched = True
                samples = fetch_samples(dataset, indices)
                if samples is not None:
                    return collate(samples)
        return torchs_fetch(fetcher, *arguments, **options)

    fetcher_type.fetch = fetch


def fetcher_is_extended() -> bool:
    """Whether this torch's DataLoader comes by here. If none has so far, try one."""
    if not _has_fetched:
        one_sample: Any = [0]
        with torch.device("cpu"):
            # With a generator of its own, it draws none of the user's random numbers.
            list(DataLoader(one_sample, generator=torch.Generator()))
    return _has_fetched
