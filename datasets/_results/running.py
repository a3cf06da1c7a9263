"""Runs a user's model for its results: on its own device, in evaluation mode, and in order."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._loading.maker import BatchMaker
from multiled.transforms._base.errors import InputError
from multiled.transforms._program.draws import Draws


class RunningModel:
    def __init__(self, model: Callable[[Tensor], Tensor]) -> None:
        owner = getattr(model, "__self__", model)  # of a method, such as model.forward
        self._model, self._module = model, owner if isinstance(owner, nn.Module) else nn.Module()
        tensors = [*self._module.parameters(), *self._module.buffers()]
        self._device = tensors[0].device if tensors else None
        self._dtype = next((t.dtype for t in tensors if t.is_floating_point()), None)

    def __call__(self, batch: Tensor) -> Tensor:
        # A copy, since a model may overwrite its input, which the next tile shares.
        batch = batch.to(self._device, self._dtype, copy=True).contiguous()
        with self._evaluating():
            found = self._model(batch)
        if not isinstance(found, Tensor):
            raise InputError(
                f"The model must return one tensor, got {type(found).__name__}. Wrap it in a "
                "module that returns the part that you want."
            )
        return found

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Put the model into evaluation mode, and each of its parts back into its own after.

        A function hides its modules, so those are found as it calls them. In training mode they
        would give other values, and take the statistics of val into their batch norms.
        """
        modes: dict[nn.Module, bool] = {}
        thread = threading.get_ident()

        def evaluate(module: nn.Module, _: object = None) -> None:
            if module not in modes and threading.get_ident() == thread:
                for part in module.modules():
                    modes.setdefault(part, part.training)
                module.eval()

        try:
            evaluate(self._module)
            with register_module_forward_pre_hook(evaluate), torch.no_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def outputs(self, pipeline: Pipeline, batch_size: int) -> Iterator[Tensor]:
        """Yield a row for each sample, in batches. Every rank gets all, as in the first epoch."""
        pipeline = pipeline.over(pipeline.samples.replace(on_device=False))
        places = np.arange(len(pipeline.samples))
        maker = BatchMaker(pipeline.recipe(torch.float32, (), None), batch_size, len(places))
        with contextlib.closing(maker.batches(Draws(pipeline.seed, 0, places, 0 * places))) as made:
            for x, _ in made:
                found = self(x)
                if len(x) == 1 and found.shape[:1] != (1,):  # after the model's squeeze()
                    found = found[None]
                if found.shape[:1] != x.shape[:1]:
                    raise InputError(
                        f"For a batch of {tuple(x.shape)} the model gave {tuple(found.shape)}. Its "
                        "first axis must count the samples."
                    )
                yield found
