"""Scores a model, or two beside each other."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from torch import nn
from torch.utils.data import Dataset, Subset

from multiled.datasets._core.dataset import LedDataset, dataset_of, unwrapped_alone
from multiled.datasets._core.fingerprint import NoFingerprintError, digest, verified_fingerprint
from multiled.datasets._results.predict import predict
from multiled.datasets._results.running import RunningModel
from multiled.datasets._results.scoring.evaluation import Evaluation
from multiled.datasets._results.scoring.folds import Folds, Groups
from multiled.datasets._results.scoring.labels import ServedLabels
from multiled.datasets._results.scoring.pictures import ImageScorer, MaskScorer, Planes
from multiled.datasets._results.scoring.predictions import Blocks, blocks_of
from multiled.datasets._results.scoring.scorers import ClassScorer, Scorer, ValueScorer
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError, InputTypeError, OptionError
from multiled.transforms._base.hashing import hashed
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option, subject

_RESAMPLES = 1000
_BATCH_SIZE, _BATCH_VALUES = 64, 2**24
_EQUAL_ENDS = (
    "An interval with equal ends is too narrow: the resamples scored alike, as they do when a "
    "model has made no mistake, but new specimens may not."
)

Scored: TypeAlias = LedDataset | Subset[Any] | Sequence[LedDataset | Subset[Any]]


def evaluate(
    predictions: Any,
    dataset: Scored,
    *,
    per: str | None = None,
    planes: Planes = None,
    phase: Planes = None,
    group: str | None = None,
    whole_fields: bool | None = None,
    batch_size: int | None = None,
    intervals: bool = True,
    seed: int = 0,
) -> Evaluation:
    """Score a model, or its predictions, against a data set's labels as they are served.

    Classes get ``accuracy``, ``balanced_accuracy`` and ``auc``. Values get ``mae``, ``rmse`` and
    ``correlation``. Images get ``rmse``, ``psnr``, ``ssim`` and ``correlation``, and with levels
    ``level_accuracy``. Masks get ``dice`` and ``iou``. The score of one among several planes,
    values or classes of a mask is named like ``dice/1``, and that of a class in one of
    a mask's several planes like ``dice/plane/class``.

    Parameters
    ----------
    predictions : torch.nn.Module, function, array, tensor, or iterable of batches
        A model is run on every sample, on its own device and in evaluation mode. Otherwise it is a
        row for each sample in the data set's order; or batches in that order, which are taken one
        at a time; or whole fields from `predict`, of which only the data set's pixels count.
        Classes may be logits, probabilities or class numbers. For folds, list one for each.
    dataset : LedDataset, a ``Subset`` of one, or a list of those
        What was predicted. A list holds folds that share no sample, which are scored together.
    per : str, optional
        A column, such as ``"patient"``, whose groups are each scored once, by the mean of their
        samples' probabilities or values. Class numbers are taken as votes.
    planes : list of int or str, optional
        The planes of an image label that the predictions hold, if they do not hold all.
    phase : list of int or str, optional
        The label's planes that are phases in radians, and are compared up to a constant. Whole
        turns are allowed only where a label is wrapped. By default these planes are the
        reconstructed and simulated phases.
    group : str, optional
        The column whose groups, such as patients, are resampled for the intervals. By default
        these are the groups that the split keeps whole, or else the fields, or else the samples.
    whole_fields : bool, optional
        Whether the predictions are whole fields, which is needed only for fields from a generator.
        With True, a model is run on whole fields, as by `predict`.
    batch_size : int, optional
        The samples that a model is given at once; by default up to 64, and fewer if they are large.
    intervals : bool
        Find the 95% intervals. Leaving them out is quicker, as after each epoch.
    seed : int
        Fixes the resampling.

    Returns
    -------
    Evaluation
        A mapping from names to numbers, which prints as a table with the data set's fingerprint.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import LedDataset, evaluate
    >>> dataset = LedDataset(np.ones((4, 1, 2, 2)), [0, 0, 1, 1])
    >>> dict(evaluate([[2.0, -1.0], [0.0, 1.0], [-1.0, 3.0], [0.0, 2.0]], dataset))
    {'accuracy': 0.75, 'balanced_accuracy': 0.75, 'auc': 1.0}
    """
    trial = _Trial(dataset, per, planes, phase, group, whole_fields, batch_size, intervals, seed)
    return trial.evaluation(trial.scorer(predictions))[0]


def compare(
    a: Any,
    b: Any,
    dataset: Scored,
    *,
    per: str | None = None,
    planes: Planes = None,
    phase: Planes = None,
    group: str | None = None,
    whole_fields: bool | None = None,
    batch_size: int | None = None,
    intervals: bool = True,
    seed: int = 0,
) -> Evaluation:
    """Give each score of `a` less that of `b`, with an interval from the same draws of groups.

    Two models mostly fail on the same specimens. This interval allows for that, so it can exclude 0
    although the models' own intervals overlap.

    Parameters
    ----------
    a, b
        Two models or their predictions, in any of the forms that `evaluate` takes.
    dataset, per, planes, phase, group, whole_fields, batch_size, intervals, seed
        As in `evaluate`.

    Returns
    -------
    Evaluation
        The differences. Its ``sides`` are the evaluations of `a` and of `b`.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import LedDataset, compare
    >>> dataset = LedDataset(np.ones((4, 1, 2, 2)), [0, 0, 1, 1])
    >>> compare([0, 0, 1, 1], [0, 1, 1, 1], dataset)["accuracy"]
    0.25
    """
    trial = _Trial(dataset, per, planes, phase, group, whole_fields, batch_size, intervals, seed)
    scorers = trial.scorer(a), trial.scorer(b)
    (first, first_draws), (second, second_draws) = map(trial.evaluation, scorers)
    found = _intervals(list(map(_less, first_draws, second_draws)))
    scores, notes = _less(first, second), [note for note in first.notes if note in second.notes]
    notes = [note for note in notes if note != _EQUAL_ENDS]
    for side, own, other in (("a", *scorers), ("b", *scorers[::-1])):
        notes += [f"Of {side}: {note}" for note in own.notes if note not in other.notes]
    if found:
        notes.append("Where an interval holds 0, this data does not show which is better.")
    sides = first, second
    return Evaluation(scores, found, first.fingerprint, first.samples, notes, per=per, sides=sides)


class _Trial:
    """The labels, groups and draws that one model or several are scored on."""

    def __init__(
        self,
        dataset: Scored,
        per: str | None,
        planes: Planes,
        phase: Planes,
        group: str | None,
        whole_fields: bool | None,
        batch_size: int | None,
        intervals: bool,
        seed: int,
    ) -> None:
        self._has_folds = isinstance(dataset, list | tuple) and bool(dataset)
        parts: Any = dataset if self._has_folds else [dataset]
        for part in parts:
            if not isinstance(part, Dataset):
                raise InputTypeError(
                    "After the model or the predictions comes a LedDataset, such as "
                    f"loader.dataset, or a list of those; got {type(part).__name__}"
                )
        self._per, self._planes, self._phase = per, planes, phase
        self._whole_fields, self._seed = whole_fields, whole_number("seed", seed, None)
        self._batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self._folds = Folds([ServedLabels(unwrapped_alone(part)) for part in parts])
        self._groups = Groups.of(self._folds, group, per)
        self._resamples = _RESAMPLES if intervals and self._groups.number > 1 else 0
        self._notes = [self._groups.note()] * bool(intervals)
        if leak := self._groups.divided_by(self._folds):
            warn(f"{leak} Draw the folds with {option('group')}.")
            self._notes.append(leak)

    def scorer(self, predictions: Any) -> Scorer:
        folds, scorer = self._folds, self._new_scorer()
        for number, own in enumerate(self._for_each_fold(predictions)):
            labels, first = folds.parts[number], int(folds.starts[number])
            try:
                for start, block in self._blocks(own, labels):
                    scorer.add(first + start, block, labels.read(start, start + len(block)))
            except InputError as error:
                if self._has_folds:
                    error.args = (f"In fold {number}: {error}",)
                raise
        scorer.finish()
        return scorer

    def _for_each_fold(self, predictions: Any) -> Sequence[Any]:
        count, is_listed = (
            len(self._folds.parts),
            isinstance(predictions, list | tuple | nn.ModuleList),
        )
        if not self._has_folds or (callable(predictions) and not is_listed):
            return [predictions] * count
        if not is_listed or len(predictions) != count:
            given = f"{len(predictions)} of them" if is_listed else type(predictions).__name__
            raise InputError(
                f"For {count} folds, pass a list with each one's model or predictions; got {given}."
            )
        return list(predictions)

    def _blocks(self, predictions: Any, labels: ServedLabels) -> Blocks:
        if not callable(predictions):
            return blocks_of(predictions, labels, self._whole_fields)
        pipeline = labels.pipeline
        if self._whole_fields:
            return blocks_of(
                predict(predictions, dataset_of(pipeline), progress=False), labels, True
            )
        fitting = _BATCH_VALUES // (len(pipeline.layout) * math.prod(pipeline.size))
        size = self._batch_size or min(_BATCH_SIZE, max(1, fitting))
        return blocks_of(RunningModel(predictions).outputs(pipeline, size), labels, False)

    def _new_scorer(self) -> Scorer:
        folds, labels, groups = self._folds, self._folds.first, self._groups.of_sample
        if labels.is_picture and len(labels.shape) not in (2, 3):
            raise InputError(
                f"An image or a mask is scored as (H, W) or (planes, H, W), and these labels have "
                f"shape {labels.shape}. Reshape them."
            )
        if labels.is_picture and self._per is not None:
            raise OptionError(
                f"{subject('per')} averages classes and values, and pictures have no such mean. "
                f"To resample by that column, pass {option('group', self._per)}."
            )
        if labels.kind == "image":
            return ImageScorer(folds, groups, self._planes, self._phase)
        for name, given in (("planes", self._planes), ("phase", self._phase)):
            if given is not None:
                raise OptionError(
                    f"{subject(name)} applies to image labels, and the labels' kind is "
                    f"{labels.kind}. Leave it out."
                )
        if labels.kind == "mask":
            return MaskScorer(folds, groups)
        return (ClassScorer if labels.kind == "class" else ValueScorer)(folds, groups, self._per)

    def evaluation(self, scorer: Scorer) -> tuple[Evaluation, list[dict[str, float]]]:
        """Return a model's scores, and those of each resample."""
        count, drawn = self._groups.number, []
        with np.errstate(divide="ignore", invalid="ignore"):  # which give the undefined scores
            scores = scorer.scores(np.ones(count))
            for number in range(self._resamples):
                # Hashes, unlike numpy's generators, give the same draws in every release.
                groups = hashed(self._seed, number, np.arange(count)) % np.uint64(count)
                counts = np.bincount(groups.astype(np.int64), minlength=count)
                drawn.append(scorer.scores(counts.astype(np.float64)))
        found, notes = _intervals(drawn), [*scorer.notes, *self._notes]
        if any(low == high for low, high in found.values()):
            notes.append(_EQUAL_ENDS)
        if any(map(math.isnan, scores.values())):
            notes.append(
                "A score is nan where it is not defined, as for a constant, a single class, or the "
                "ssim of an image under 7 pixels wide."
            )
        if any(part.samples.simulated for part in self._folds.parts):
            notes.append("The data is simulated.")
        fingerprint, why_not = self._fingerprint
        confusion, classes = (
            (scorer.confusion, scorer.class_names)
            if isinstance(scorer, ClassScorer)
            else (None, None)
        )
        described = fingerprint, len(scorer.groups), notes + why_not, confusion, classes, self._per
        return Evaluation(scores, found, *described, None, scorer.drawing()), drawn

    @functools.cached_property
    def _fingerprint(self) -> tuple[str | None, list[str]]:
        """That of the data, or else a note on why there is none."""
        try:
            found = [verified_fingerprint(own.pipeline, own.survey) for own in self._folds.parts]
        except NoFingerprintError as error:
            return None, [str(error)]
        is_custom = any(own.endswith("-custom") for own in found)
        return found[0] if len(found) == 1 else digest(sorted(found)) + "-custom" * is_custom, []


def _less(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    return {name: first[name] - second[name] for name in first if name in second}


def _intervals(resamples: Sequence[Mapping[str, float]]) -> dict[str, tuple[float, float]]:
    """Return each score's middle 95% over the resamples in which it is defined."""
    intervals = {}
    for name in resamples[0] if resamples else ():
        values = np.array([scores[name] for scores in resamples])
        if len(values := values[~np.isnan(values)]):
            # With no interpolation, which an infinite PSNR would make NaN.
            low, high = np.quantile(values, [0.025, 0.975], method="nearest").tolist()
            intervals[name] = low, high
    return intervals
