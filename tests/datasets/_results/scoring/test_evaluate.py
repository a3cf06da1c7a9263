"""The scores, against scikit-learn and scikit-image."""

import itertools
import json
import random
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.linalg import norm
from pytest import approx
from scipy import special, stats
from skimage import metrics as images
from sklearn import metrics
from support import counts, items, noise
from torch.utils.data import ConcatDataset, Subset

from multiled.datasets import (
    InputError,
    LedDataset,
    Loader,
    evaluate,
    get_dataset,
    import_data,
    merge,
    predict,
    register_task,
    simulate,
    stitch,
)
from multiled.transforms import (
    CenterCrop,
    DetectorNoise,
    Flip,
    LedLayout,
    Normalize,
    Quantize,
    RandomCrop,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*holds simulated data")


def labelled(y, kind=None, size=(2, 2), **options):
    return LedDataset(np.ones((len(y), 1, *size)), y, label_kind=kind, **options)


def pictured(y, kind="image", **options):
    return labelled(y, kind, y.shape[-2:], **options)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def quick(predictions, dataset, **options):
    return evaluate(predictions, dataset, intervals=False, **options)


def image_scores(found, label):
    """Of (N, H, W) planes."""
    found, label = found.astype(float), label.astype(float)
    span = np.ptp(label)
    pairs = zip(label, found, strict=True)
    return {
        "rmse": images.mean_squared_error(label, found) ** 0.5,
        "psnr": images.peak_signal_noise_ratio(label, found, data_range=span),
        "ssim": np.mean([images.structural_similarity(*pair, data_range=span) for pair in pairs]),
        "correlation": stats.pearsonr(label.ravel(), found.ravel())[0],
    }


@pytest.mark.parametrize("classes", [2, 4])
def test_classes(classes):
    y = np.random.default_rng(1).choice(classes, 60, p=special.softmax(np.arange(classes) / 2))
    logits = (normal(60, classes) + np.eye(classes)[y]).round()  # with ties
    logits[:, 0] += 0.25
    shares, best, dataset = special.softmax(logits, axis=1).round(9), logits.argmax(1), labelled(y)
    expected = {
        "accuracy": metrics.accuracy_score(y, best),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, best),
    }
    assert dict(quick(best, dataset)) == dict(quick(best.tolist(), dataset)) == approx(expected)
    auc = metrics.roc_auc_score(y, shares[:, 1] if classes == 2 else shares, multi_class="ovr")
    forms = [shares, list(shares), np.array_split(shares, 7), iter(torch.tensor(shares).split(1))]
    if classes == 2:
        forms += [shares[:, 1], logits[:, 1:] - logits[:, :1]]
    for form in forms:
        scores = quick(form, dataset)
        assert dict(scores) == approx({**expected, "auc": auc})
        assert scores.confusion.tolist() == metrics.confusion_matrix(y, best).tolist()


def test_logits_rank_as_their_probabilities_do_however_confident():
    y = np.arange(90) % 3
    logits = normal(90, 3) + np.eye(3)[y]
    auc = metrics.roc_auc_score(y, special.softmax(logits, axis=1), multi_class="ovr")
    shifted = torch.tensor(logits + 5 * normal(90, 1, seed=1), requires_grad=True)
    assert quick(shifted, labelled(y))["auc"] == approx(auc)
    assert quick([[0, 50], [0, 60], [0, 70]], labelled([0, 1, 1]))["auc"] == 1


def test_a_class_that_the_split_lacks_is_left_out_of_the_means():
    val = labelled([0, 1, 2, 2, 0]).subset([0, 2, 3, 4])
    scores = quick([[0.8, 0.1, 0.1], [0.1, 0.6, 0.3], [0, 0, 1], [0.5, 0.1, 0.4]], val)
    assert dict(scores) == approx({"accuracy": 0.75, "balanced_accuracy": 0.75, "auc": 0.875})
    assert scores.confusion.tolist() == [[2, 0, 0], [0, 0, 0], [0, 1, 1]]
    assert np.isnan(quick([0.2, 0.7], labelled([0, 0, 1]).subset([0, 1]))["auc"])


def test_one_class_has_no_balanced_accuracy_and_nor_has_a_draw_of_one():
    alone = evaluate([1, 1, 1], labelled([0, 1, 1, 1]).subset([1, 2, 3]))
    assert alone["accuracy"] == 1 and np.isnan(alone["balanced_accuracy"])
    assert list(alone.intervals) == ["accuracy"]
    always = evaluate([0] * 8, labelled([0] * 7 + [1]))
    assert always.intervals["balanced_accuracy"] == (0.5, 0.5)


def test_two_points_or_a_value_never_predicted_give_no_good_correlation():
    assert np.isnan(quick([0.1, 0.2], labelled([3.5, 7.0]))["correlation"])
    three = evaluate([0.0, 2.0, 1.0], labelled([0.5, 1.5, 2.5]))
    assert three.intervals["correlation"] == approx((0.5, 0.5))
    y = normal(9, 2)
    assert np.isnan(quick(y * [1, 0], labelled(y, "value"))["correlation"])
    assert quick(y, labelled(y * [1, 0], "value"))["correlation"] == approx(1)


def test_values_leave_out_missing_markers():
    y = 1e9 + normal(50, 2)
    found = y + normal(50, 2, seed=1)
    y[:20, 1] = np.nan
    scores = quick(np.array_split(found, 5), labelled(y, "value"))
    for marker, known in enumerate([slice(None), slice(20, None)]):
        pair = y[known, marker], found[known, marker]
        assert scores[f"mae/{marker}"] == approx(metrics.mean_absolute_error(*pair))
        assert scores[f"rmse/{marker}"] == approx(metrics.root_mean_squared_error(*pair))
        assert scores[f"correlation/{marker}"] == approx(stats.pearsonr(*pair)[0])
    assert scores["mae"] == approx((scores["mae/0"] + scores["mae/1"]) / 2)
    assert "20 in all" in str(scores)
    constant = quick(np.full((3, 1), 0.1), labelled([0.5, 0.2, 0.1]))
    assert list(constant) == ["mae", "rmse", "correlation"] and np.isnan(constant["correlation"])


def test_images_plane_by_plane_with_the_range_of_the_labels():
    y = noise(5, 2, 9, 12) * np.float32([[[1]], [[30]]])
    found = 3 * y + normal(*y.shape)
    scores = quick(found, pictured(y))
    expected = [image_scores(found[:, plane], y[:, plane]) for plane in (0, 1)]
    assert dict(scores) == approx(
        {f"{name}/{plane}": one for plane in (0, 1) for name, one in expected[plane].items()}
    )
    last = labelled(np.moveaxis(y, 1, 3), "image", (9, 12))
    assert dict(quick(np.moveaxis(found, 1, 3), last)) == approx(dict(scores))
    assert dict(quick(found[:, 1:], pictured(y[:, 1]))) == approx(expected[1])
    swapped = quick(found[:, ::-1], pictured(y), planes=[1, 0])
    assert dict(swapped) == approx(dict(scores))


@pytest.mark.parametrize("normalize", [None, Normalize(0, 1, label_mean=1, label_std=4)])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_phase_counts_up_to_a_constant_and_if_wrapped_to_whole_turns(normalize, is_wrapped):
    y, error = 9 * noise(3, 8, 8), 0.3 * normal(3, 8, 8)
    y = np.angle(np.exp(1j * y)) if is_wrapped else y
    error -= error.mean(axis=(1, 2), keepdims=True)
    found = y + error + np.reshape([3.1, -20, 0], (3, 1, 1))
    found += is_wrapped * 2 * np.pi * np.random.default_rng(0).integers(-2, 3, y.shape)
    in_units = (lambda values: (values - 1) / 4) if normalize else (lambda values: values)
    expected = image_scores(in_units(y + error), in_units(y))
    pair = np.exp(1j * np.stack([y, y + error])) if is_wrapped else np.stack([y, y + error])
    first, second = pair - pair.mean(axis=(2, 3), keepdims=True)
    expected["correlation"] = np.vdot(first, second).real / norm(first) / norm(second)
    dataset = pictured(y, transform=normalize)
    assert dict(quick(in_units(found), dataset, phase=0)) == approx(expected, rel=1e-5)
    assert quick(in_units(found), dataset)["rmse"] > 1


def test_a_flat_phase_gets_no_credit_for_constants_or_turns():
    across = np.tile(np.linspace(0, 1, 32), (4, 8, 1))
    constants = np.arange(4)[:, None, None]
    ramp, within_a_turn, step = 20 * across + constants, 6 * across, 4.0 * (across > 0.7)
    for y in (ramp, within_a_turn, step, 9.0 * (across > 0.7)):
        scores = quick(np.full(y.shape, 0.1), pictured(y), phase=[0])
        assert scores["rmse"] == approx(y[0].std()) and np.isnan(scores["correlation"])
    wrapped = pictured(np.angle(np.exp(1j * ramp)).astype("f2"))
    assert quick(ramp, wrapped, phase=[0])["rmse"] < 0.002
    assert np.isnan(quick(0 * ramp + 0.1, wrapped, phase=[0])["correlation"])


@pytest.mark.parametrize("normalize", [None, Normalize(0, 1, label_mean=0.2, label_std=0.5)])
def test_the_share_on_the_right_level(normalize):
    root = simulate("hela", "data", samples=4, size=16, progress=False).parent
    _, y = items(get_dataset("hela", root, split="all", level=8))
    found = y + 0.1 * normal(*y.shape)
    expected = np.mean(np.round(found.clip(0, 1) * 7) == np.round(y * 7))
    dataset = get_dataset("hela", root, split="all", level=8, transform=normalize)
    found = (found - 0.2) / 0.5 if normalize else found
    assert quick(found, dataset)["level_accuracy"] == approx(expected) != approx(1)


def test_levels_of_a_transform_and_labels_that_are_on_none():
    y = np.float32([[[0.9, 3.2, 2.4, 5]]])
    found = np.float32([[[-4, 2.9, 1.1, 4.2]]])
    assert quick(found, pictured(y, transform=Quantize(3, high=4)))["level_accuracy"] == 0.75
    register_task("own", lambda root, level=2: pictured(y), levels=[2])
    scores = quick(found, get_dataset("own", split="all"))
    assert "level_accuracy" not in scores and "not on 2 evenly spaced levels" in str(scores)


def test_masks():
    y = np.random.default_rng(0).integers(0, 3, (4, 5, 6))
    logits = normal(4, 3, 5, 6) + np.moveaxis(np.eye(3)[y], 3, 1)
    pair = y.ravel(), logits.argmax(1).ravel()
    expected = {}
    for name, score in (("dice", metrics.f1_score), ("iou", metrics.jaccard_score)):
        expected[name] = score(*pair, average="macro")
        expected |= {f"{name}/{k}": one for k, one in enumerate(score(*pair, average=None))}
    for form in (logits, logits.argmax(1), logits.argmax(1, keepdims=True).astype(float)):
        assert dict(quick(form, pictured(y, "mask"))) == approx(expected)
    shares = special.expit(logits[:, 1])
    dice = metrics.f1_score(y.ravel() == 1, shares.ravel() > 0.5)
    assert quick(shares, pictured(y == 1, "mask"))["dice/1"] == approx(dice)
    for too_few in (shares, logits[:, :2]):
        with pytest.raises(InputError, match="masks have the class 2"):
            quick(too_few, pictured(y, "mask"))
    with pytest.raises(InputError, match="sigmoid"):
        quick(logits[:, 1], pictured(y == 1, "mask"))


def test_a_mask_is_scored_plane_by_plane_and_bare_background_earns_nothing():
    y = (noise(4, 3, 6, 6) < np.reshape([0.6, 0.05, -1], (3, 1, 1))).astype(int)
    found = np.where(noise(*y.shape, seed=1) < 0.1, 0, y) * [[[1]], [[0]], [[1]]]
    scores = quick(found, pictured(y, "mask"))
    for plane in (0, 1):
        each = metrics.f1_score(y[:, plane].ravel(), found[:, plane].ravel(), average=None)
        named = [scores[f"dice/{plane}{part}"] for part in ("/0", "/1", "")]
        assert named == approx([*each, each.mean()])
    assert scores["dice/1/1"] == 0 and np.isnan(scores["dice/2"])
    assert scores["dice"] == approx((scores["dice/0"] + scores["dice/1"]) / 2)
    assert np.isnan(quick(found[:, 2], pictured(y[:, 2], "mask"))["iou"])


def tiled(fields, size=(26, 34), zoom=2, kind="image", output="tiles.h5", **options):
    """Import some fields, and return their labels."""
    y = noise(fields, zoom * size[0], zoom * size[1])
    y = (3 * y).astype("u1") if kind == "mask" else y
    np.save("x.npy", counts(fields, 3, *size))
    np.save("y.npy", y)
    options = {"targets": "y.npy", "label_kind": kind, "dtype": "float32", **options}
    import_data("x.npy", output, axes="nchw", progress=False, **options)
    return y


def covered(dataset, shape, side, zoom=2):
    is_covered, columns = np.zeros(shape, bool), dataset.columns
    for field, top, left in zip(columns["field"], columns["top"], columns["left"], strict=True):
        is_covered[field, zoom * top : zoom * (top + side), zoom * left : zoom * (left + side)] = 1
    return is_covered


@pytest.mark.parametrize(("fields", "stride"), [(1, 8), (1, 3), (5, 5)])
def test_whole_fields_count_each_of_the_splits_pixels_once(fields, stride):
    y = tiled(fields, tile=8, stride=stride, val_fraction=0.4)
    val = get_dataset("tiles.h5", split="val")
    is_covered, found = covered(val, y.shape, 8), y + normal(*y.shape)
    is_used = is_covered.any(axis=(1, 2))
    scores = quick(np.where(is_covered, found, np.nan)[is_used], val)
    pair = y[is_covered], found[is_covered]
    assert scores["rmse"] == approx(metrics.root_mean_squared_error(*pair))
    assert scores["correlation"] == approx(stats.pearsonr(*pair)[0])
    assert not is_covered.all()
    if fields > 1:  # these tiles overlap by a window, so none is missed
        rows, cols = is_covered.any(axis=(0, 2)), is_covered.any(axis=(0, 1))
        whole = (one[is_used][:, rows][:, :, cols] for one in (found, y))
        assert dict(scores) == approx(image_scores(*whole))


def test_masks_of_overlapping_tiles():
    y = tiled(2, kind="mask", tile=8, stride=5, cover=True, val_fraction=0)
    found = np.where(noise(*y.shape, seed=1) < 0.3, 0, y)
    scores = quick(found, get_dataset("tiles.h5", split="all").subset(np.arange(70)[::-1]))
    assert scores["iou"] == approx(metrics.jaccard_score(y.ravel(), found.ravel(), average="macro"))


@pytest.mark.parametrize("stride", [8, 5])
def test_predict_and_stitch_score_as_the_tiles_do(stride):
    tiled(2, tile=8, stride=stride, val_fraction=0.5)
    tiled(2, (18, 27), output="small.h5", tile=8, stride=stride, val_fraction=0.5)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.PixelShuffle(2))
    for store in ("tiles.h5", merge(["tiles.h5", "small.h5"], "both.h5", progress=False)):
        val = get_dataset(store, split="val", scale=1 / 4000)
        tiles = torch.cat([model(x) for x, _ in Loader(val, 7)]).detach()
        expected = dict(quick(tiles, val, phase=0))
        whole = predict(model, val, progress=False)
        for fields in (whole, stitch(tiles, val), stitch(tiles, val, as_list=True)):
            assert dict(quick(fields, val, phase=0)) == approx(expected, abs=1e-5)
        assert dict(quick(iter(whole), val, phase=0, whole_fields=True)) == approx(expected, 1e-4)


def test_whole_fields_of_another_fineness_or_with_moved_tiles_are_refused():
    y = tiled(1, (16, 24), tile=8)
    val = get_dataset("tiles.h5", split="val")
    for wrong in (y[:, ::2, ::2], y.repeat(2, 1).repeat(2, 2), np.concatenate([y, y, y])):
        with pytest.raises(InputError, match=r"has \d samples|8 x 8|16 x 16"):
            quick(wrong, val)
    with pytest.raises(InputError, match=r"must end in the size \(32, 48\)"):
        quick(y[:, ::2, ::2], val, whole_fields=True)
    with pytest.raises(InputError, match="no transform flips or crops"):
        quick(y, get_dataset("tiles.h5", split="all", transform=CenterCrop(4)))


@pytest.mark.parametrize(("size", "options"), [((8, 8), {}), ((10, 11), {"tile": 8})])
def test_samples_that_are_whole_fields_keep_the_data_sets_order(size, options):
    y = tiled(5, size, val_fraction=0, **options)[:, :16, :16]
    x = np.load("x.npy")[:, 0, :8, :8].repeat(2, 1).repeat(2, 2)
    for order in ([3, 0, 4, 1], [2, 0, 2]):
        part = get_dataset("tiles.h5", split="all").subset(order)
        whole = predict(lambda x: torch.kron(x[:, :1], torch.ones(2, 2)), part, progress=False)
        assert (whole[:, 0].numpy() == x[order]).all()
        once = np.unique(order)  # a field's pixels count once, however often they are served
        expected = np.sqrt(np.mean((x[once] - y[once].astype(float)) ** 2))
        assert quick(whole, part)["rmse"] == approx(expected)
        assert quick(iter(whole), part, whole_fields=True)["rmse"] == approx(expected)
        assert quick(y[order], part)["rmse"] == 0


@pytest.mark.parametrize("size", [(8, 8), (10, 11)], ids=["exact", "with margins"])
def test_stitch_too_keeps_the_order_of_samples_that_are_whole_fields(size):
    y = tiled(4, size, tile=8, val_fraction=0)[[3, 0, 1], :16, :16]
    part = get_dataset("tiles.h5", split="all").subset([3, 0, 1])
    assert (stitch(y, part)[:, :16, :16].numpy() == y).all()
    assert quick(stitch(y, part), part)["rmse"] == 0


def test_a_fields_first_tile_is_never_taken_for_the_field():
    y = noise(4, 4, 4)
    columns = {"field": [0, 0, 1, 1], "top": [0] * 4, "left": [0, 4, 0, 4]}
    part = pictured(y, columns=columns).subset([2, 0])
    fields = stitch(y[[2, 0]], part)
    assert fields.shape == (2, 4, 8) and (fields[..., :4].numpy() == y[[0, 2]]).all()
    assert quick(fields, part)["rmse"] == quick(y[[2, 0]], part)["rmse"] == 0


def chances():
    """Return each way in which a function may draw a number from 0 to 1."""
    own, turns = np.random.default_rng(), itertools.cycle([1, 1, 1, 0])
    return {
        "torch": lambda: torch.rand(()).item(),
        "numpy": np.random.rand,
        "random": random.random,
        "its own": own.random,
        "a counter": lambda: next(turns),
    }


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("share", [0.5, 0.02])
@pytest.mark.parametrize("generator", chances())
def test_labels_that_a_function_changes_at_random_are_refused(generator, share, count):
    draw, y = chances()[generator], noise(count, 8, 8)
    flipped = pictured(y, transform=lambda x, y: (x, y.flip(-1) if draw() < share else y))
    with pytest.raises(InputError, match="labels anew in each epoch.* train_transform"):
        quick(y, flipped)
    classes = labelled([1] * count, transform=lambda x, y: (x, y * (draw() > share)))
    with pytest.raises(InputError, match="labels anew in each epoch"):
        quick([1] * count, classes)


def test_a_function_that_is_random_only_for_one_sample_is_refused():
    y = noise(40, 8, 8)
    y[23] += 5
    dataset = pictured(y, transform=lambda x, y: (x, y + torch.rand(()) * (y.max() > 5)))
    with pytest.raises(InputError, match="labels anew in each epoch"):
        quick(y, dataset)


@pytest.mark.parametrize(
    "first",
    [lambda x, y: (x + torch.rand(()), y), DetectorNoise(read=0.1), RandomCrop(2)],
    ids=["own", "noise", "crop"],
)
def test_labels_that_are_made_from_random_stacks_are_refused(first):
    x, y = noise(20, 2, 8, 8), noise(20)
    made = LedDataset(x, y, label_kind="value", transform=[first, lambda x, y: (x, x.mean())])
    with pytest.raises(InputError, match="labels anew in each epoch"):
        quick(y, made)
    doubled = LedDataset(x, y, label_kind="value", transform=[first, lambda x, y: (x, 2 * y)])
    assert quick(2 * y + 1, doubled)["rmse"] == approx(1)


def test_random_stacks_with_sound_labels_are_scored_without_a_fingerprint():
    whole = tiled(2, (16, 16), tile=8, stride=4, val_fraction=0)
    noisy = get_dataset("tiles.h5", split="all", transform=lambda x, y: (x + torch.rand(()), y))
    scores = quick(whole + 2, noisy)
    assert scores["rmse"] == approx(2) and scores.as_dict()["fingerprint"] is None
    assert "fingerprint none" in str(scores) and "other values each time" in str(scores)


def test_a_function_that_flips_the_labels_of_one_tile_allows_no_whole_fields():
    y = noise(9, 4, 4)
    y[4] += 5
    columns = {"field": [0] * 9, "top": [0] * 9, "left": 4 * np.arange(9)}
    dataset = pictured(y, columns=columns, transform=lambda x, y: (x, y.mT if y.min() > 5 else y))
    with pytest.raises(InputError, match="Whole fields are scored only"):
        quick(np.hstack(y)[None], dataset)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x.flip(-1), y.flip(-1)),
        lambda x, y: (x.mT, y.mT),
        lambda x, y: (x, y / y.max()),
    ],
    ids=["flip", "transposition", "own maximum"],
)
def test_tiles_that_a_function_moves_count_in_full_and_are_no_parts_of_fields(function):
    whole = tiled(2, (16, 16), tile=8, stride=4, val_fraction=0)
    dataset = get_dataset("tiles.h5", split="all", transform=function)
    y = items(dataset)[1]
    errors = normal(*y.shape) * np.arange(16)
    assert quick(y + errors, dataset)["rmse"] == approx(np.sqrt(np.mean(errors**2)))
    with pytest.raises(InputError, match="Whole fields are scored only"):
        quick(whole, dataset)
    with pytest.raises(InputError, match="do not make one whole field"):
        stitch(y, dataset)


def test_a_function_that_leaves_the_labels_pixels_in_place_allows_whole_fields():
    whole = tiled(2, (16, 16), tile=8, stride=4, val_fraction=0)
    dataset = get_dataset("tiles.h5", split="all", transform=lambda x, y: (x / x.max(), y.exp()))
    assert quick(np.exp(whole) + 1, dataset)["rmse"] == approx(1)


def test_predicted_planes_are_scored_against_labels_that_have_theirs_last():
    x = noise(3, 2, 8, 8)
    dataset = LedDataset(x, np.moveaxis(x, 1, 3) + np.float32([1, 2]), label_kind="image")
    scores = quick(predict(lambda x: x, dataset, progress=False), dataset)
    assert (scores["rmse/0"], scores["rmse/1"]) == approx((1, 2))


def test_predict_gives_a_classifiers_rows():
    x, y = noise(6, 3, 4, 4), np.array([0, 1, 2, 2, 1, 0])
    part = Subset(LedDataset(x, y), [4, 0, 2, 3])
    model = torch.nn.Sequential(
        torch.nn.Dropout(), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    )
    rows, expected = predict(model, part, progress=False), x[part.indices].mean(axis=(2, 3))
    assert rows.numpy() == approx(expected) and model.training
    assert quick(rows, part)["accuracy"] == np.mean(expected.argmax(1) == y[part.indices])


def test_masks_that_are_numbered_otherwise_warn():
    y = 255 * (noise(2, 8, 8) > 0.5)
    dataset = LedDataset(noise(2, 1, 8, 8), y, label_kind="mask")
    with pytest.warns(UserWarning, match="class 255, which is never predicted"):
        assert quick(y > 0, dataset)["dice/255"] == 0


def test_planes_keep_their_names_and_units_through_a_function():
    board = LedLayout.grid(
        3, 3, na=0.1, pitch=4, height=90, wavelength=520, pixel_size=1.6, orientation="right-down"
    )
    amplitude, phase = np.moveaxis(noise(5, 2, 16, 16), 1, 0)
    specimens = (0.5 + amplitude / 2) * np.exp(1j * phase)
    simulate("own", ".", layout=board, specimens=specimens, size=8, progress=False)

    def through(function):
        dataset = get_dataset("own.h5", split="all", transform=lambda x, y: (x, function(y)))
        return dataset, np.asarray(items(dataset)[1])

    swapped, y = through(lambda y: y.flip(0))
    scores = quick(y + 3, swapped)
    assert scores["rmse/simulated amplitude, 520 nm"] == approx(3)
    assert quick(y[:, 0] + 3, swapped, planes=[0])["rmse/simulated phase, 520 nm"] < 1e-5
    only_phase, y = through(lambda y: y[1])
    assert quick(y + 3, only_phase)["rmse"] < 1e-5
    in_degrees, y = through(lambda y: 57.3 * y)
    with pytest.raises(InputError, match="which are phases"):
        quick(0 * y, in_degrees)
    assert quick(0 * y, in_degrees, phase=[])["rmse/1"] == approx(np.sqrt(np.mean(y[:, 1] ** 2)))
    half_known, y = through(lambda y: torch.stack([y[0].log(), y[1]]))
    scores = quick(y + 3, half_known)
    assert scores["rmse/0"] == approx(3) and scores["rmse/simulated phase, 520 nm"] < 1e-5
    last = y[-1, 1].max()
    swapped_once, y = through(lambda y: y.flip(0) if y[1].max() == last else y)
    assert list(quick(y, swapped_once, phase=[]))[::4] == ["rmse/0", "rmse/1"]


@pytest.mark.parametrize("transform", [None, DetectorNoise(read=0.1), lambda x, y: (x, y)])
def test_the_labels_are_those_after_the_transforms(transform):
    y = noise(4, 9, 9)
    dataset = Subset(pictured(y, transform=[transform, CenterCrop(7)]), [3, 1])
    scores = quick(y[[3, 1], 1:-1, 1:-1], dataset)
    assert dict(scores) == approx({"rmse": 0, "psnr": np.inf, "ssim": 1, "correlation": 1})
    assert json.loads(json.dumps(scores.as_dict(), allow_nan=False))["scores"]["psnr"] is None


def test_batches_take_bounded_memory():
    y = np.broadcast_to(noise(1, 512, 512) > 0.5, (40, 512, 512))
    dataset = LedDataset(np.ones((40, 1, 1, 1)), y, label_kind="mask")
    tracemalloc.start()
    scores = quick((label[None].astype(float) for label in y), dataset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["dice"] == 1 and peak < 8 * y.size / 4


def test_intervals_resample_whole_groups():
    patients, is_right = np.repeat(np.arange(40), 10), np.repeat(np.arange(40) % 4 > 0, 10)
    y = np.arange(400) % 2
    dataset, found = labelled(y, columns={"patient": patients}), np.where(is_right, y, 1 - y)
    by_patient = evaluate(found, dataset, group="patient")
    for scores, count in ((by_patient, 40), (evaluate(found, dataset), 400)):
        exact = np.array(stats.binom.interval(0.95, count, 0.75)) / count
        assert scores.intervals["accuracy"] == approx(exact, abs=0.16 / count**0.5 + 1e-9)
    assert "40 groups of 'patient'" in str(by_patient)
    register_task("own", lambda root: dataset)
    drawn = get_dataset("own", split="all", group="patient")
    assert evaluate(found, drawn).intervals == by_patient.intervals
    values = labelled(normal(30))
    first, again, other = (evaluate(noise(30), values, seed=one).intervals for one in (0, 0, 1))
    assert first == again != other


def test_the_interval_of_the_auc_is_that_of_scipys_bootstrap():
    y = np.arange(200) % 2
    logits = normal(200) + y

    def auc(labels, scores):
        members, others = scores[labels == 1], scores[labels == 0]
        return (members[:, None] > others).mean()

    expected = stats.bootstrap(
        (y, logits), auc, paired=True, n_resamples=1000, method="percentile", random_state=0
    )
    assert evaluate(logits, labelled(y)).intervals["auc"] == approx(
        tuple(expected.confidence_interval), abs=0.012
    )


def test_an_interval_with_equal_ends_is_called_too_narrow():
    y = np.arange(200) % 2
    faultless = evaluate(y, labelled(y))
    assert faultless.intervals["accuracy"] == (1, 1) and "equal ends" in str(faultless)
    assert "equal ends" not in str(evaluate(np.where(np.arange(200) < 20, 1 - y, y), labelled(y)))


def test_fields_are_resampled_and_one_has_no_interval():
    y = tiled(2, (16, 16), tile=8, val_fraction=0.5)
    found = y + np.reshape([1, 3], (2, 1, 1))
    both = evaluate(found, get_dataset("tiles.h5", split="all"))
    assert both.intervals["rmse"] == approx((1, 3)) and "2 fields. With so few" in str(both)
    one = evaluate(found[:1], get_dataset("tiles.h5", split="val"))
    assert one.intervals == {} and "no interval, since all of this is one field" in str(one)


@pytest.mark.parametrize(
    ("predictions", "dataset", "options", "message"),
    [
        ([0, 1], labelled([0, 1, 1]), {}, r"3 samples, and the predictions have shape \(2,\)"),
        (iter([[0, 1]]), labelled([0, 1, 1]), {}, "3 samples, and the predictions have 2"),
        (iter([[0, 1], [0, 1]]), labelled([0, 1, 1]), {}, "have at least 4"),
        ([0.1, np.nan], labelled([0, 1]), {}, "sample 1 holds nan"),
        ([0.1, 0.3, 0.2], labelled([0, 1, 2]), {}, "classes 0 to 2, and the predictions have 1"),
        (np.ones((3, 2)), labelled([0, 1, 2]), {}, "classes 0 to 2, and the predictions have 2"),
        ([-1, 1], labelled([0, 1]), {}, "have the class -1"),
        (np.ones((2, 2, 2)), labelled([0, 1]), {}, r"got shape \(2, 2\)"),
        (["a", "b"], labelled([0, 1]), {}, "must be real numbers"),
        ("found.npy", labelled([0, 1]), {}, "numpy.load"),
        (np.float32(1), labelled([0, 1]), {}, "an array with a row for each sample"),
        (Loader(labelled([0, 1]), 2), labelled([0, 1]), {}, "only the model's output"),
        ([0, 1], Loader(labelled([0, 1]), 2), {}, "loader.dataset"),
        ([0, 1], ConcatDataset([labelled([0]), labelled([1])]), {}, "Take each part"),
        ([0, 1], labelled([0, 1]), {"planes": [0]}, "planes applies to image labels"),
        ([0, 1], labelled([0, 1]), {"whole_fields": True}, "only against images or masks"),
        ([0, 1], labelled([0, 1]), {"group": "patient"}, "no column 'patient'"),
        ([0], LedDataset(np.ones((1, 1, 2, 2))), {}, "no labels"),
        (np.ones((2, 3)), labelled(noise(2, 2)), {}, r"label's shape \(2,\), got shape \(3,\)"),
        (noise(2, 4, 4), labelled(noise(2, 4, 4)), {}, 'label_kind="image"'),
        (noise(2, 4, 4), pictured(noise(2, 2, 4, 4)), {}, "2 planes of 4 x 4.*planes chooses"),
        (noise(2, 4, 4), pictured(noise(2, 2, 4, 4)), {"planes": [2]}, "numbers from 0"),
        (noise(1, 4, 4), pictured(np.full((1, 4, 4), np.nan)), {}, "label of sample 0 holds nan"),
        (noise(2, 2, 2), pictured(noise(2, 4, 4), transform=RandomCrop(2)), {}, "each epoch"),
    ],
)
@pytest.mark.filterwarnings("ignore:The input object of type")  # numpy 1.24, before the error
def test_mistakes(predictions, dataset, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(predictions, dataset, **options)


def test_a_simulated_phase_is_known_by_its_name_and_follows_a_flip():
    optics = {"na": 0.1, "pitch": 4, "height": 80, "wavelength": 530, "pixel_size": 1.6}
    layout = LedLayout.grid(3, 3, orientation="right-down", **optics)
    specimens = np.exp(0.3j * normal(2, 32, 32))
    store = simulate("own", "data", specimens=specimens, layout=layout, progress=False)
    dataset = get_dataset(store, split="all", transform=Flip("horizontal"))
    scores = quick(items(dataset)[1] + 1, dataset)
    assert scores["rmse/simulated amplitude, 530 nm"] == approx(1)
    assert scores["rmse/simulated phase, 530 nm"] == approx(0, abs=1e-6)


def test_a_phase_that_its_store_calls_unwrapped_gets_no_turns_however_it_jumps():
    optics = {"na": 0.1, "pitch": 4, "height": 80, "wavelength": 530, "pixel_size": 1.6}
    layout = LedLayout.grid(3, 3, orientation="right-down", **optics)
    # A ramp up to 5.8 radians on one side of an opaque wall, and 0 on the other.
    phase = np.tile(np.r_[np.linspace(0, 5.8, 14), np.zeros(18)], (2, 32, 1))
    specimens = np.exp(1j * phase) * (np.arange(32) != 14)
    store = simulate("own", "data", specimens=specimens, layout=layout, progress=False)
    dataset = get_dataset(store, split="all")
    labels = items(dataset)[1]
    found = quick(0 * labels, dataset)["rmse/simulated phase, 530 nm"]
    assert found == approx(labels[:, 1].std(), rel=1e-4)
    assert quick(0 * labels, pictured(labels), phase=[1])["rmse/1"] < 0.8 * found


def test_the_command(cli):
    simulate("malaria", "data", samples=20, progress=False)
    val = get_dataset("malaria", split="val")
    logits = normal(4, 2)
    np.save("found.npy", logits)
    status, out, _ = cli("evaluate", "malaria", "found.npy", "--json")
    found, accuracy = json.loads(out), np.mean(logits.argmax(1) == val.labels)
    assert (status, found["scores"]["accuracy"]) == (0, accuracy)
    assert found == evaluate(logits, val).as_dict() and found["fingerprint"] == val.fingerprint
    table = cli("evaluate", "malaria", "found.npy")[1]
    assert f"fingerprint {val.fingerprint}" in table and "The data is simulated" in table
    assert table.splitlines()[2].split()[:2] == ["accuracy", f"{accuracy:#.4g}"]
    status, _, err = cli("evaluate", "malaria", "found.npy", "--split", "train")
    assert status == 1 and "has 16 samples" in err
    assert cli("evaluate", "malaria", "absent.npy")[0] == 1
