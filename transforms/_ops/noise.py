"""Camera noise."""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor

from multiled.transforms._base.checks import positive_number
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.spec import BatchSpec
from multiled.transforms._program.steps import Step, as_float
from multiled.transforms._program.transform import BoundSteps, Transform


class DetectorNoise(Transform):
    """Add a camera's noise. Put it after `Illuminate`, since a camera sees the sum.

    Called by itself, it passes gradients to `x`.

    Parameters
    ----------
    photons : float, optional
        Shot noise, as the number of photons that a value of 1 stands for. A negative value, as in a
        ``dpc`` picture, gets the noise of its magnitude.
    read : float
        The standard deviation of Gaussian read noise, in the units of `x`.
    proportional : float
        The standard deviation of Gaussian noise, as a fraction of each value.

    Examples
    --------
    >>> import torch
    >>> from multiled.transforms import DetectorNoise
    >>> round(DetectorNoise(photons=100)(torch.ones(1, 256, 256))[0].std().item(), 2)
    0.1
    """

    def __init__(
        self, photons: float | None = None, read: float = 0.0, proportional: float = 0.0
    ) -> None:
        self.photons = None if photons is None else positive_number("photons", photons)
        self.read = positive_number("read", read, allow_zero=True)
        self.proportional = positive_number("proportional", proportional, allow_zero=True)

    def __repr__(self) -> str:
        return (
            f"DetectorNoise(photons={self.photons}, read={self.read}, "
            f"proportional={self.proportional})"
        )

    def _bind(self, spec: BatchSpec) -> BoundSteps:
        step = _NoiseStep(self.photons, self.read, self.proportional, spec.random_stream)
        return [step], spec.after_random()


@dataclasses.dataclass
class _NoiseStep(Step):
    photons: float | None
    read: float
    proportional: float
    stream: int

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        # Only the CPU and CUDA have a Poisson sampler.
        noisy = as_float(x if x.is_cuda else x.cpu())
        generator = torch.Generator(noisy.device)
        for place, key in enumerate(draws.keys(self.stream).tolist()):
            noisy[place] = with_noise(
                noisy[place], self.photons, self.read, self.proportional, generator.manual_seed(key)
            )
        return noisy.to(x.device), y


def with_noise(
    signal: Tensor,
    photons: float | None,
    read: float,
    proportional: float = 0.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Return floats with the noise that `DetectorNoise` describes. Gradients pass through."""

    def gaussian() -> Tensor:
        return signal.new_empty(signal.shape).normal_(generator=generator)

    seen = signal
    if photons is not None:
        fixed = signal.detach()
        seen = torch.poisson(fixed.abs() * photons, generator).div_(photons).copysign_(fixed)
        if signal.requires_grad:  # a count has no gradient, so it gets that of its mean
            seen = seen + (signal - fixed)
    if proportional:
        seen = seen + gaussian().mul_(proportional).mul_(signal)
    if read:
        seen = seen + gaussian().mul_(read)
    return seen
