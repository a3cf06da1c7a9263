"""Carries out plans with torch's operations, on any device. It is the kernel's reference.

It takes a source's rounded values in their `transfer_type`, made `movable`.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._engine.conversions import narrowed, widened
from multiled.datasets._engine.program import ReadProgram
from multiled.transforms._program.plan import Plan, gather
from multiled.transforms._program.steps import constant, mixed, standardized


def execute(program: ReadProgram, plan: Plan, stacks: Tensor, transfer_type: torch.dtype) -> Tensor:
    """Return the batch that a plan takes from (N, C, H, W) stacks."""
    return decode(program, plan, gather(stacks, plan), transfer_type)


def decode(
    program: ReadProgram, plan: Plan, gathered: Tensor, transfer_type: torch.dtype
) -> Tensor:
    """Return the batch for values that have been gathered already, which it may overwrite."""
    if program.only_copies and program.output_type == transfer_type:
        return gathered.view(transfer_type)
    x = widened(gathered, transfer_type, program.working_type)
    if program.divisor != 1:
        x.div_(constant(program.divisor, x))
    if program.scale != 1:
        x.mul_(constant(program.scale, x))
    if program.mean_and_std is not None:
        # BLANK is -1, and so finds the entry that changes nothing.
        mean, std = np.vstack([program.mean_and_std, (0, 1)]).T
        x = standardized(x, mean[plan.statistics], std[plan.statistics])
    if program.weights is not None:
        x = mixed(x, program.weights)
    return narrowed(x, program.output_type)
