"""Models, folds, patients and comparisons, against scikit-learn and a bootstrap of our own."""

import json

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import special
from sklearn import metrics
from support import counts, noise
from torch import nn

from multiled.datasets import (
    InputError,
    LedDataset,
    compare,
    evaluate,
    get_dataset,
    import_data,
    make_loaders,
)

RANDOM = np.random.default_rng(0)
PATIENT = RANDOM.permutation(np.repeat(np.arange(30), RANDOM.integers(1, 8, 30)))
TRUTH = PATIENT % 3
LOGITS = (1.2 * np.eye(3)[TRUTH] + RANDOM.normal(size=(len(TRUTH), 3))).astype("f4")


def cohort(labels=TRUTH):
    names = np.array([f"P{number}" for number in PATIENT])
    return LedDataset(LOGITS[:, :, None, None], labels, columns={"patient": names})


def by_patient(rows):
    return np.array([rows[number == PATIENT].mean(axis=0) for number in range(30)])


def folds(data, count=3, **options):
    return [
        get_dataset(data, split="val", folds=count, fold=fold, **options) for fold in range(count)
    ]


@pytest.mark.parametrize("error", [1.2e-7, 2**-7])  # of float32, and of bfloat16
def test_a_probability_that_rounding_took_past_its_limit_is_still_one(error):
    true, shares = 1 * (TRUTH == 0), special.expit(LOGITS[:, 0].astype(float))
    shares[:2] = 1 + error, -error
    scores = evaluate(shares, cohort(true), intervals=False)
    assert scores["accuracy"] == approx(metrics.accuracy_score(true, shares > 0.5))
    small = evaluate(LOGITS[:, 0] / 1000, cohort(true), intervals=False)
    assert small["accuracy"] == approx(metrics.accuracy_score(true, LOGITS[:, 0] > 0))
    assert "read as logits" in str(small) and "logits" not in str(scores)


def test_probabilities_with_two_decimals_are_still_probabilities():
    shares = special.softmax(LOGITS.astype(float), 1).round(2)
    auc = np.mean([metrics.roc_auc_score(k == TRUTH, shares[:, k]) for k in range(3)])
    assert evaluate(shares, cohort(), intervals=False)["auc"] == approx(auc)


@pytest.mark.parametrize("logits", [LOGITS[:, 0], LOGITS[:, :2]])
def test_folds_of_logits_and_of_probabilities_are_not_pooled(logits):
    vals = folds(cohort(1 * (TRUTH == 0)), group="patient")
    shares = special.expit(logits) if logits.ndim == 1 else special.softmax(logits, 1)
    given = [form[val.indices] for form, val in zip((logits, shares, shares), vals, strict=True)]
    with pytest.raises(InputError, match="probabilities and others logits"):
        evaluate(given, vals)


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda x: model(x)])
def test_a_model_is_run_in_evaluation_mode_and_left_as_it_was(wrap):
    model = nn.Sequential(nn.Flatten(), nn.Dropout(0.9), norm := nn.BatchNorm1d(3))
    model[0].eval()
    scores = evaluate(wrap(model), cohort(), batch_size=7)
    assert scores["accuracy"] == approx(metrics.accuracy_score(TRUTH, LOGITS.argmax(1)))
    assert [part.training for part in model.modules()] == [True, False, True, True]
    assert not norm.running_mean.any()


def test_a_model_of_pictures_gets_the_scores_of_its_predictions():
    data = LedDataset(noise(5, 2, 8, 8), noise(5, 8, 8, seed=1), label_kind="image")
    model = nn.Conv2d(2, 1, 3, padding=1).double()
    predicted = model(torch.from_numpy(noise(5, 2, 8, 8)).double()).detach()[:, 0].numpy()
    rmse = np.sqrt(np.mean((predicted - noise(5, 8, 8, seed=1)) ** 2))
    assert evaluate(model, data, batch_size=2)["rmse"] == approx(rmse)


def test_folds_are_pooled_with_a_model_for_each():
    vals = folds(cohort(), group="patient")
    models = [lambda x, k=k: x.flatten(1).roll(k // 2, 1) for k in range(3)]
    pooled = np.concatenate([np.roll(LOGITS[val.indices], k // 2, 1) for k, val in enumerate(vals)])
    true = np.concatenate([TRUTH[val.indices] for val in vals])
    scores = evaluate(models, vals)
    assert_array_equal(scores.confusion, metrics.confusion_matrix(true, pooled.argmax(1)))
    chances = special.softmax(pooled.astype(float), 1)
    assert scores["auc"] == approx(metrics.roc_auc_score(true, chances, multi_class="ovr"))
    assert "30 groups of 'patient'" in str(scores)


def test_folds_that_share_a_sample_are_refused_however_they_were_opened():
    np.save("x.npy", counts(9, 2, 4, 4))
    np.save("y.npy", np.arange(9) % 2)
    store = import_data("x.npy", "s.h5", axes="NCYX", labels="y.npy")
    first, second = folds(store, 2)
    assert evaluate([first.labels, second.labels], [first, second])["accuracy"] == 1
    copy = LedDataset(counts(9, 2, 4, 4)[first.indices], first.labels)
    for other in (folds(store, 2, storage="ram")[0], get_dataset(store, split="all"), copy):
        with pytest.raises(InputError, match=f"share {len(first)} of their samples"):
            evaluate([first.labels, other.labels], [first, other])


def test_folds_that_divide_a_patient_are_warned_of():
    with pytest.warns(UserWarning, match="lie in several folds"):
        evaluate(nn.Flatten(), folds(cohort()), per="patient")


@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: special.softmax(rows, 1)])
def test_a_patient_is_scored_by_the_mean_of_their_cells_probabilities(form):
    vals, means = folds(cohort(), group="patient"), by_patient(special.softmax(LOGITS, 1))
    scores = evaluate([form(LOGITS)[val.indices] for val in vals], vals, per="patient")
    true = np.arange(30) % 3
    assert_array_equal(scores.confusion, metrics.confusion_matrix(true, means.argmax(1)))
    assert scores["auc"] == approx(metrics.roc_auc_score(true, means, multi_class="ovr"))
    assert scores.samples == 30


def test_class_numbers_vote_and_values_are_averaged():
    votes = by_patient(np.eye(3)[LOGITS.argmax(1)]).argmax(1)
    scores = evaluate(LOGITS.argmax(1), cohort(), per="patient")
    assert scores["accuracy"] == approx(np.mean(votes == np.arange(30) % 3))
    scores = evaluate(LOGITS[:, 0], cohort(LOGITS[:, 1]), per="patient")
    means = by_patient(LOGITS.astype(float))
    assert scores["mae"] == approx(metrics.mean_absolute_error(means[:, 1], means[:, 0]))


def test_a_patient_of_several_classes_is_refused():
    with pytest.raises(InputError, match=r"patient P\d+ have several"):
        evaluate(LOGITS, cohort(np.arange(len(TRUTH)) % 3), per="patient")


def test_a_comparison_draws_the_same_patients_for_both():
    values = LOGITS[:, 0].astype(float)
    shared = np.random.default_rng(1).normal(size=30)[PATIENT]
    a, b = values + shared + 0.1 * LOGITS[:, 1], values + 1.2 * shared
    found = compare(a, b, cohort(values), group="patient")
    each = abs(a - values) - abs(b - values)
    weights = np.random.default_rng(2).multinomial(30, [1 / 30] * 30, 20_000)[:, PATIENT]
    low, high = np.quantile(weights @ each / weights.sum(1), [0.025, 0.975])
    assert found["mae"] == approx(each.mean(), abs=1e-6)
    assert found.intervals["mae"] == approx((low, high), abs=0.07 * (high - low))
    assert found.sides[1] == evaluate(b, cohort(values), group="patient")
    assert compare(a, a, cohort(values)).intervals["mae"] == (0, 0)


def test_the_plots_show_the_numbers():
    figure = evaluate(LOGITS[:, 0], cohort(1 * (TRUTH == 0))).plot()
    false, true, _ = metrics.roc_curve(TRUTH == 0, LOGITS[:, 0], drop_intermediate=False)
    assert_allclose(figure.axes[0].lines[0].get_xydata(), np.column_stack([false, true]))
    matrix = metrics.confusion_matrix(TRUTH == 0, LOGITS[:, 0] > 0)
    assert [int(text.get_text()) for text in figure.axes[1].texts] == matrix.ravel().tolist()

    points = evaluate(LOGITS[:, 0], cohort(LOGITS[:, 1])).plot().axes[0].collections[0]
    assert_allclose(points.get_offsets(), LOGITS[:, [1, 0]])

    labels = noise(5, 8, 8)
    predicted = labels + noise(5, 8, 8, seed=1) * np.float32([0, 0, 0.1, 0, 1])[:, None, None]
    figure = evaluate(predicted, LedDataset(noise(5, 1, 8, 8), labels, label_kind="image")).plot()
    shown = [axes.images[0].get_array() for axes in figure.axes if axes.images]
    expected = [part[k] for k in (2, 4) for part in (labels, predicted, predicted - labels)]
    assert_allclose(shown, expected, atol=1e-6)


def test_the_command_compares_and_draws(cli):
    np.save("x.npy", counts(len(TRUTH), 1, 2, 2))
    rows = [f"{label},P{number}" for label, number in zip(TRUTH, PATIENT, strict=True)]
    np.savetxt("labels.csv", ["label,patient", *rows], fmt="%s")
    import_data("x.npy", "s.h5", axes="NCYX", labels="labels.csv", group="patient")
    np.save("a.npy", TRUTH)
    np.save("b.npy", 0 * TRUTH)
    flags = ["--split", "all", "--per", "patient", "--json", "--plot", "out.png"]
    status, out, _ = cli("compare", "s.h5", "a.npy", "b.npy", *flags)
    assert status == 0 and json.loads(out)["scores"]["accuracy"] == approx(2 / 3)
    assert iio.imread("out.png").std() > 0


def test_a_data_set_is_split_with_its_own_transform_first():
    x = counts(12, 9, 4, 4)
    data = LedDataset(x, np.arange(12) % 2, transform=lambda x, y: (x + 1, y))
    options = {"transform": lambda x, y: (2 * x, y), "extras": "index", "stratify": True}
    train, val, _ = make_loaders(data.subset(range(2, 12)), batch_size=20, **options)
    assert sorted([*train.dataset.indices, *val.dataset.indices]) == list(range(2, 12))
    assert_array_equal(next(iter(val)).x, 2 * (x[val.dataset.indices] + 1.0))
    with pytest.raises(InputError, match="root"):
        get_dataset(data, "data")


def test_a_fold_is_divided_again_with_its_groups_whole_and_without_its_val():
    outer = get_dataset(cohort(), folds=3, fold=0, group="patient")
    train, val, _ = make_loaders(outer, batch_size=4, folds=2, fold=1)
    sides = [set(part.dataset.columns["patient"]) for part in (train, val)]
    assert not sides[0] & sides[1] and sides[0] | sides[1] == set(outer.columns["patient"])


def test_a_sample_that_a_subset_repeats_stays_in_one_split():
    train, val, _ = make_loaders(cohort().subset([*range(10)] * 3), batch_size=4)
    assert not set(train.dataset.indices) & set(val.dataset.indices)


def test_the_augmentation_of_a_fold_stays_out_of_the_val_that_is_drawn_from_it():
    x = counts(12, 1, 4, 4).astype("f4")
    changes = {"transform": lambda x, y: (2 * x, y), "train_transform": lambda x, y: (x + 1, y)}
    outer = get_dataset(LedDataset(x, np.arange(12) % 2), folds=3, fold=0, **changes)
    train, val, _ = make_loaders(outer.subset(range(6)), batch_size=8, folds=2, shuffle=False)
    assert_array_equal(next(iter(train)).x, 2 * x[train.dataset.indices] + 1)
    assert_array_equal(next(iter(val)).x, 2 * x[val.dataset.indices])
