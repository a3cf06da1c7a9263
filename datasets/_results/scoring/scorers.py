"""What all scorers share, and those of classes and of values."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping, Sequence

import numpy as np

from multiled.datasets._core.columns import column_values
from multiled.datasets._results.scoring.folds import Folds
from multiled.datasets._results.scoring.plots import Curves, Drawing, Pairs
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import counted, first_few
from multiled.transforms._base.option_names import option

# Probabilities in bfloat16, or written with two decimals, are known no better than this.
_ROUNDING = 0.01
# Fewer lone logits than this may well all lie from 0 to 1.
_MANY = 10


class Scorer(abc.ABC):
    """Keeps just enough of the predictions to score any resampling of the groups."""

    def __init__(self, folds: Folds, groups: Array) -> None:
        self.folds, self.labels = folds, folds.first
        self.groups, self.num_groups = groups, int(groups.max()) + 1  # of all that is scored
        self.notes: list[str] = []

    @abc.abstractmethod
    def add(self, start: int, predicted: Array, true: Array) -> None:
        """Take in some consecutive samples."""

    def finish(self) -> None:  # noqa: B027
        """Do what has to wait for the last sample."""

    @abc.abstractmethod
    def scores(self, counts: Array) -> dict[str, float]:
        """Return the scores with each group counted so many times. Undefined ones are NaN."""

    @abc.abstractmethod
    def drawing(self) -> Drawing:
        """Return what shows the result."""


class _RowScorer(Scorer):
    """Scores each sample's row of numbers, or one for each group of the column `per`."""

    def __init__(self, folds: Folds, groups: Array, per: str | None) -> None:
        super().__init__(folds, groups)
        self._per, self._units = per, np.arange(len(folds))
        if per is not None:
            self._units = folds.column_groups(per)
            self.groups = groups[np.unique(self._units, return_index=True)[1]]
            self.notes.append(
                f"Each group of {per!r} is scored once, from its samples ({len(folds)} in all)."
            )

    def _means(self, rows: Array, is_known: Array | bool = True) -> Array:
        sums = np.zeros((2, len(self.groups), rows.shape[1]))
        np.add.at(sums[0], self._units, np.where(is_known, rows, 0))
        np.add.at(sums[1], self._units, is_known)
        return np.asarray(sums[0] / np.where(sums[1], sums[1], np.nan))


def wrong_shape(predicted: Array, wanted: str) -> InputError:
    return InputError(
        f"Each sample's prediction must be {wanted}, got shape {predicted.shape[1:]}. Check the "
        "model's last layer, and that the first axis counts the samples."
    )


def named(values: Mapping[str, Array], parts: Sequence[str]) -> dict[str, float]:
    """Return each score of each part, such as a plane, under the name ``score/part``."""
    return {
        f"{score}/{part}": float(of_parts[place])
        for place, part in enumerate(parts)
        for score, of_parts in values.items()
    }


def means(values: Mapping[str, Array]) -> dict[str, float]:
    """Return each score's mean over the parts for which it is defined."""
    return {
        score: float(of_parts[~np.isnan(of_parts)].sum() / (~np.isnan(of_parts)).sum())
        for score, of_parts in values.items()
    }


def mean_of_classes(values: Array) -> float:
    """Return the mean over the classes that occur. One alone was not told from any other."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) > 1 else math.nan


def correlation_terms(first: Array, second: Array) -> list[Array]:
    """Return what is summed for Pearson's correlation. The values should lie near 0."""
    return [first, second, first * first, second * second, first * second]


def varies(count: Array, total: Array, squares: Array) -> Array:
    """Whether values with these sums differ. Of a constant, only their rounding is left."""
    return np.asarray(squares - total**2 / count > 1e-12 * squares)


def correlation(count: Array, sums: Array) -> Array:
    first, second, first_squares, second_squares, products = sums
    spreads = (first_squares - first**2 / count) * (second_squares - second**2 / count)
    found = (products - first * second / count) / np.sqrt(spreads)
    both_vary = varies(count, first, first_squares) & varies(count, second, second_squares)
    return np.where(both_vary, found.clip(-1, 1), np.nan)


class ClassScorer(_RowScorer):
    """It keeps each sample's scores, since the area under the ROC curve needs their ranks."""

    def __init__(self, folds: Folds, groups: Array, per: str | None) -> None:
        super().__init__(folds, groups, per)
        self._blocks: list[Array] = []
        self._true = np.zeros(len(folds), np.int64)

    def add(self, start: int, predicted: Array, true: Array) -> None:
        if true.size != len(true) or (true != true.astype(np.int64)).any():
            raise InputError("A transform has made the labels into no class numbers. Leave it out.")
        rows = predicted.reshape(len(predicted), -1)
        if predicted.ndim > 2 or not rows.size:
            raise wrong_shape(predicted, "a class number, or a logit or probability for each class")
        if self._blocks and rows.shape[1] != self._blocks[0].shape[1]:
            raise wrong_shape(predicted, f"of {self._blocks[0].shape[1]} values, as the first is")
        self._blocks.append(rows.astype(np.float64))
        self._true[start : start + len(true)] = true.ravel()

    def finish(self) -> None:
        given, (names, known) = np.concatenate(self._blocks), self.folds.known_classes(self._true)
        self._true = self._classes_of_units()
        if given.shape[1] == 1 and (given == given.round()).all():
            claimed, votes = np.unique(given[:, 0].astype(np.int64), return_inverse=True)
            predicted, ranked = claimed[self._majority(votes)], None
            self.notes.append("There is no auc, which needs logits or probabilities.")
        else:
            ranked = self._ranking_scores(given, known)
            predicted, claimed = ranked.argmax(axis=1), np.arange(ranked.shape[1])
        if len(unknown := np.setdiff1d(claimed, known)):
            listed = first_few(list(map(str, unknown)), 5)
            if names or unknown[0] < 0:
                raise InputError(
                    f"The predictions have the class {listed}, and the data set's classes are "
                    f"{known[0]} to {known[-1]}. Number them as dataset.labels does."
                )
            self.notes.append(f"The predictions have the class {listed}, which no label has.")

        self.classes = np.union1d(known, claimed)
        self.class_names = list(names or map(str, self.classes))
        self._rows, columns = (
            np.searchsorted(self.classes, numbers) for numbers in (self._true, predicted)
        )
        self._is_right = self._rows == columns
        self.confusion = np.zeros((len(self.classes),) * 2, np.int64)
        np.add.at(self.confusion, (self._rows, columns), 1)
        # For each class that is scored against the rest: its samples, and all samples' ranks.
        scored = [1] if len(self.classes) == 2 else np.unique(self._true).tolist()
        self._curves = {
            number: (self._true == number, np.unique(ranked[:, number], return_inverse=True)[1])
            for number in scored
            if ranked is not None
        }

    def _classes_of_units(self) -> Array:
        classes = self._true[np.unique(self._units, return_index=True)[1]]
        if self._per and (differs := classes[self._units] != self._true).any():
            samples = [part.samples for part in self.folds.parts]
            names = [n for own in samples for n in column_values(own.columns, self._per, own.rows)]
            raise InputError(
                f"{option('per', self._per)} needs one class for each group, and the samples of "
                f"{self._per} {names[differs.argmax()]} have several. Label each with its group's "
                f"class, or score each sample and pass {option('group', self._per)}."
            )
        return np.asarray(classes)

    def _majority(self, votes: Array) -> Array:
        if self._per is None:
            return votes
        counts = np.zeros((len(self.groups), votes.max() + 1), np.int64)
        np.add.at(counts, (self._units, votes), 1)
        if ties := np.count_nonzero((counts == counts.max(1, keepdims=True)).sum(1) > 1):
            self.notes.append(f"A tie of votes goes to the first class, as {ties} did.")
        return np.asarray(counts.argmax(axis=1))

    def _ranking_scores(self, given: Array, known: Array) -> Array:
        """Return a row for each unit, which ranks as the mean probabilities of the classes do."""
        from scipy.special import log_softmax, logsumexp

        if known[0] < 0 or known[-1] >= max(2, given.shape[1]):
            raise InputError(
                f"The data set has the classes {known[0]} to {known[-1]}, and the predictions have "
                f"{counted(given.shape[1], 'score')} for each sample. Give a logit or "
                "probability for each class from 0 on, or whole class numbers."
            )
        is_lone = given.shape[1] == 1  # that of class 1, of two
        if _are_probabilities(given):
            means = self._means(given)
            return np.hstack([1 - means, means]) if is_lone else means
        of_folds = np.split(given, self.folds.starts[1:-1])
        if any(_are_probabilities(own) for own in of_folds if len(own) >= _MANY or not is_lone):
            raise InputError(
                "Some folds seem to have probabilities and others logits. Give probabilities for "
                "all: apply a softmax to logits, or a sigmoid if each sample has only one."
            )
        if is_lone:
            self.notes.append(
                f"The predictions run from {given.min():.3g} to {given.max():.3g}, so they are "
                "read as logits, and those above 0 as class 1."
            )
        logits = np.hstack([0 * given, given]) if is_lone else given
        if self._per is not None:
            each, logits = (
                log_softmax(logits, axis=1),
                np.full((len(self.groups), logits.shape[1]), -np.inf),
            )
            np.logaddexp.at(logits, self._units, each)
        # The odds, since a confident model's probabilities would all round to 1.
        others = [logsumexp(np.delete(logits, at, axis=1), axis=1) for at in range(logits.shape[1])]
        return np.asarray(logits - np.stack(others, axis=1))

    def drawing(self) -> Curves:
        curves = {}
        for number, (is_member, ranks) in self._curves.items():
            if is_member.any() and not is_member.all():
                above = [
                    np.bincount(ranks, part)[::-1].cumsum() for part in (~is_member, is_member)
                ]
                name = self.class_names[np.searchsorted(self.classes, number)]
                curves[name] = np.array([[0, *(counts / counts[-1])] for counts in above])
        return Curves(curves, self.confusion, self.class_names)

    def scores(self, counts: Array) -> dict[str, float]:
        weights = counts[self.groups]
        right, present = (
            np.bincount(self._rows, terms) for terms in (weights * self._is_right, weights)
        )
        found = {
            "accuracy": float(right.sum() / present.sum()),
            "balanced_accuracy": mean_of_classes(right / present),
        }
        areas = [_area(*curve, weights) for curve in self._curves.values()]
        return found | (means({"auc": np.array(areas)}) if areas else {})


def _are_probabilities(given: Array) -> bool:
    """Whether, but for rounding, some rows are those of all classes, or of one class of two."""
    # The lower limit shrinks with the numbers, so that small logits of either sign stay logits.
    are_shares = -_ROUNDING * given.max() <= given.min() and given.max() <= 1 + _ROUNDING
    classes = given.shape[1]
    add_up = classes == 1 or (abs(given.sum(axis=1) - 1) < _ROUNDING * (classes + 1) / 2).all()
    return bool(are_shares and add_up)


def _area(is_member: Array, ranks: Array, weights: Array) -> float:
    """Return the chance that a member of a class ranks above another sample; ties count half."""
    members, others = (np.bincount(ranks, weights * part) for part in (is_member, ~is_member))
    return float((members * (others.cumsum() - others / 2)).sum() / (members.sum() * others.sum()))


class ValueScorer(_RowScorer):
    def __init__(self, folds: Folds, groups: Array, per: str | None) -> None:
        super().__init__(folds, groups, per)
        if len((labels := self.labels).shape) > 1:
            raise InputError(
                f"Values are scored as one number or one row of numbers for each sample, and these "
                f'have shape {labels.shape}. If they are pictures, pass label_kind="image" or '
                '"mask" to LedDataset.'
            )
        count = math.prod(labels.shape)
        self._names = labels.names(count)
        self._pairs = np.zeros((2, len(folds), count))

    def add(self, start: int, predicted: Array, true: Array) -> None:
        if predicted.ndim > 2 or predicted.size != true.size:
            raise wrong_shape(predicted, f"of the label's shape {self.labels.shape}")
        pair = np.stack([rows.reshape(len(true), -1) for rows in (predicted, true)]).astype(float)
        if len(infinite := np.argwhere(np.isinf(pair[1]))):
            raise InputError(
                f"The label of sample {start + infinite[0][0]} is infinite. Make it NaN if it is "
                "missing."
            )
        self._pairs[:, start : start + len(true)] = pair

    def finish(self) -> None:
        is_known = ~np.isnan(self._pairs[1])
        if missing := np.count_nonzero(~is_known):
            self.notes.append(f"Missing labels are left out: {missing} in all.")
        pair = self._pairs = np.stack([self._means(rows, is_known) for rows in self._pairs])
        is_known, error = ~np.isnan(pair[1]), pair[0] - pair[1]
        # From the first prediction and label that are there, so that the sums keep their digits.
        origins = pair[:, is_known.argmax(0), range(len(self._names))]
        terms = [is_known, abs(error), error**2, *correlation_terms(*pair - origins[:, None])]
        self._sums = np.zeros((self.num_groups, len(terms), len(self._names)))
        for number, term in enumerate(terms):
            np.add.at(self._sums[:, number], self.groups, np.where(is_known, term, 0))

    def drawing(self) -> Pairs:
        return Pairs(self._pairs[0], self._pairs[1], self._names)

    def scores(self, counts: Array) -> dict[str, float]:
        sums = np.tensordot(counts, self._sums, 1)
        # A line goes through any two points, however often they are drawn.
        is_shown = ((counts > 0) @ self._sums[:, 0] > 2) & varies(sums[0], sums[4], sums[6])
        found = {
            "mae": sums[1] / sums[0],
            "rmse": np.sqrt(sums[2] / sums[0]),
            "correlation": np.where(is_shown, correlation(sums[0], sums[3:]), np.nan),
        }
        # A value that the model never varies must not drop out of the mean, and so raise it.
        mean = {"correlation": float(found["correlation"][is_shown].sum() / is_shown.sum())}
        return means(found) | mean | (named(found, self._names) if len(self._names) > 1 else {})
