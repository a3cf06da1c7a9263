"""Solves fields: cuts them into patches, deals those out in batches, and joins their solutions."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.layout import LedLayout, as_plain_data, from_plain_data
from multiled.transforms.optics._calibration.refining import refined_layout
from multiled.transforms.optics._fit.faults import Findings
from multiled.transforms.optics._fit.linear_solver import LinearSolver
from multiled.transforms.optics._fit.method import Method, Options
from multiled.transforms.optics._fit.patch_solver import Patch, PatchSolver, Solution
from multiled.transforms.optics._fit.stacks import Stacks
from multiled.transforms.optics._solver.patches import Patches, SolvedField, joined
from multiled.transforms.optics._solver.workers import Team, Workers

T = TypeVar("T")
_SMALLEST_FRAME = 8
# Fields are taken in hand until there are so many values of frames for each worker, or fields.
_VALUES_IN_HAND, _FIELDS_IN_HAND = 2**25, 128


class Checkpoints(Protocol):
    """Keeps named records for one field, with one solver and its settings."""

    def load(self, name: str) -> Mapping[str, Array] | None:
        """Return a record whole, or not at all."""

    def save(self, name: str, record: Mapping[str, Any]) -> None: ...


class Job(NamedTuple):
    """A field to solve. What its `checkpoints` have is not solved again."""

    stacks: Stacks
    sample: int
    layout: LedLayout
    checkpoints: Checkpoints | None = None
    is_refined: bool = False  # whether the layout is to be taken as it is


@dataclasses.dataclass
class _Field:
    job: Job
    findings: Findings
    pixel_size: float | None  # as in `Verdict`
    method: Method
    patches: Patches
    solvers: Sequence[PatchSolver | LinearSolver]  # for each colour


# A field's place among those in hand, a colour, and a patch's number.
_Key = tuple[int, int, int]


class Solver:
    """The options, as they are for a layout. Fields may each have a board that lay a little off."""

    def __init__(self, layout: LedLayout, options: Options) -> None:
        self.method = Method(layout, options)
        self._options = options._replace(method=self.method.name, upsample=self.method.upsample)

    def solve(
        self,
        jobs: Iterable[Job],
        device: torch.device,
        on_progress: Callable[[float], object],
        team: Team | None = None,
    ) -> Iterator[SolvedField]:
        """Yield each field in turn. Of a team, only the first process gets them.

        `on_progress` is given each patch's share of its field, when this process has solved it.
        """
        with Workers(device, team) as workers:
            for some in _in_hand(jobs, workers.count):
                fields = self._fields(some, workers)
                solutions = self._solutions(fields, workers, on_progress)
                if team is None or team.rank == 0:
                    yield from workers.on_cores(
                        _joined, [(*pair, solutions) for pair in enumerate(fields)]
                    )

    def _fields(self, jobs: Sequence[Job], workers: Workers) -> list[_Field]:
        inspected = list(workers.on_device(self._inspected, workers.own(jobs)))
        by_process, plans, fields = workers.gather(inspected, to_all=True), {}, []
        for number, job in enumerate(jobs):
            findings, moved = by_process[number % len(by_process)][number // len(by_process)]
            own = job.layout if moved is None else from_plain_data(json.loads(moved))
            shown = None if own.pixel_size == job.layout.pixel_size else own.pixel_size
            # Fields that share a plan can share a batch.
            if (key := (moved or id(job.layout), job.stacks.size)) not in plans:
                layout = job.layout if self.method.is_linear else own
                plans[key] = self._plan(layout, job.stacks.size, workers)
            fields.append(_Field(job, findings, shown, *plans[key]))
        return fields

    def _plan(
        self, layout: LedLayout, size: Sequence[int], workers: Workers
    ) -> tuple[Method, Patches, Sequence[PatchSolver | LinearSolver]]:
        method, device = Method(layout, self._options), workers.device
        patches, planes = Patches(size, method), range(len(method.colors))
        if method.is_linear:
            return method, patches, [LinearSolver(method, one, size, device) for one in planes]
        solvers = [
            PatchSolver(method, one, patches.size, size, device, workers.within_batch)
            for one in planes
        ]
        return method, patches, solvers

    def _inspected(self, job: Job) -> tuple[Findings, str | None]:
        """Return a field's faults, and its own layout as JSON if the pictures clearly show one."""
        records = job.checkpoints
        with job.stacks.plain_arithmetic():
            findings = job.stacks.findings(job.sample)
            if job.is_refined or (self.method.is_linear and job.layout.patterns is None):
                return findings, None
            if records and (record := records.load("layout")):
                return findings, record["own"].item()
            if (own := refined_layout(job.stacks, job.sample, job.layout)) is job.layout:
                return findings, None
        moved = json.dumps(as_plain_data(own))
        if records:
            records.save("layout", {"own": moved})
        return findings, moved

    def _solutions(
        self, fields: Sequence[_Field], workers: Workers, on_progress: Callable[[float], object]
    ) -> dict[_Key, Solution]:
        keys = [
            (place, plane, number)
            for place, field in enumerate(fields)
            for plane in range(len(field.solvers))
            for number in range(len(field.patches.corners))
        ]
        found, waiting = {}, collections.defaultdict(list)
        for key in workers.own(keys):
            records = fields[key[0]].job.checkpoints
            if records and (record := records.load(f"{key[1]}-{key[2]}")):
                found[key] = Solution._make(record[name][()] for name in Solution._fields)
            else:
                waiting[fields[key[0]].solvers[key[1]]].append(key)

        def report(solved: Iterable[_Key]) -> None:
            for place, _, _ in solved:
                on_progress(1 / (len(fields[place].solvers) * len(fields[place].patches.corners)))

        report(found)

        def solve(batch: list[_Key]) -> dict[_Key, Solution]:
            patches = []
            for place, _, number in batch:
                job, findings, cut = (
                    fields[place].job,
                    fields[place].findings,
                    fields[place].patches,
                )
                patches.append(
                    Patch(job.stacks, job.sample, findings, cut.window(number), cut.middle(number))
                )
            with patches[0].stacks.plain_arithmetic():
                solutions = fields[batch[0][0]].solvers[batch[0][1]].solve(patches)
            for (place, plane, number), solution in zip(batch, solutions, strict=True):
                if records := fields[place].job.checkpoints:
                    records.save(f"{plane}-{number}", solution._asdict())
            return dict(zip(batch, solutions, strict=True))

        batches = [
            batch
            for solver, own in waiting.items()
            for batch in _divided(
                own,
                solver.batch_size(workers.free_bytes()),
                math.ceil(workers.threads / len(waiting)),
            )
        ]
        for solved in workers.on_device(solve, batches):
            found |= solved
            report(solved)
        return dict(collections.ChainMap(*workers.gather(found, to_all=False)))


def _in_hand(jobs: Iterable[Job], workers: int) -> Iterator[list[Job]]:
    some, values = [], 0
    for job in jobs:
        if min(job.stacks.size) < _SMALLEST_FRAME:
            raise InputError(f"Frames must have at least {_SMALLEST_FRAME} pixels a side")
        some.append(job)
        values += len(job.layout) * math.prod(job.stacks.size)
        if values >= _VALUES_IN_HAND * workers or len(some) >= _FIELDS_IN_HAND * workers:
            yield some
            some, values = [], 0
    if some:
        yield some


def _divided(items: list[T], most: int, threads: int) -> list[list[T]]:
    """Return batches of equal size, as many for each of some threads."""
    count = min(len(items), threads * math.ceil(len(items) / (most * threads)))
    ends = [len(items) * part // count for part in range(count + 1)]
    return [items[start:stop] for start, stop in itertools.pairwise(ends)]


def _joined(work: tuple[int, _Field, dict[_Key, Solution]]) -> SolvedField:
    place, field, solutions = work
    numbers = range(len(field.patches.corners))
    planes = [
        [solutions.pop((place, plane, number)) for number in numbers]
        for plane in range(len(field.solvers))
    ]
    found = joined(planes, field.patches, field.method, field.solvers)
    return found._replace(verdict=found.verdict._replace(pixel_size=field.pixel_size))
