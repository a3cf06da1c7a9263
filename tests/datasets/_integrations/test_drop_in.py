from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from support import assert_same, epoch, noise, shifted, write_task

from multiled.datasets import get_train_val_loader, load_progress, shift_data


@pytest.fixture
def one_torch_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_it_serves_a_training_loop_as_such_scripts_write_it(tmp_path, one_torch_thread):
    expected = write_task("hela", tmp_path, levels=(8,))
    config = SimpleNamespace(task="hela", batch_size=4, data_dir=tmp_path, level=8, shift="E3")
    train, val, num_leds = get_train_val_loader(config, pin_memory=True, num_workers=1)
    assert (len(train.sampler.indices), len(val.sampler.indices), num_leds) == (11, 8, 540)
    model = torch.nn.Conv2d(num_leds, 1, 1)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.002), []
    for _ in range(15):
        for x, y in train:
            loss = ((model(x) - y.view(-1, 1, 3, 4)) ** 2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[-1] < losses[0] and torch.get_num_threads() == 1
    assert_same(epoch(val), (shifted(expected["val"][0], 15, 15, "E", 3), expected["val"][1]))


def test_the_seed_is_the_configs_or_torchs_and_no_global_state_moves(tmp_path):
    write_task("mnist", tmp_path, count=30)

    def order(**more):
        config = {"task": "mnist", "batch_size": 8, "data_dir": tmp_path, **more}
        return epoch(get_train_val_loader(config, False)[0])[0].tobytes()

    torch.manual_seed(2**63 + 5)
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert order() == order(random_seed=2**63 + 5) != order(random_seed=0)
    assert torch.equal(states[0], torch.get_rng_state())
    assert_array_equal(states[1], np.random.get_state()[1])


@pytest.mark.parametrize("task", ["malaria", "MNIST"])
def test_two_tasks_ignore_level_and_shift(tmp_path, task):
    expected = write_task(task.lower(), tmp_path)
    config = {"task": task, "batch_size": 4, "data_dir": tmp_path, "level": 16, "shift": "N0"}
    get_train_val_loader(config, False)
    with pytest.warns(UserWarning, match="shift 'N1' is ignored"):
        _, val, _ = get_train_val_loader({**config, "shift": "N1"}, False)
    assert_same(epoch(val), expected["val"])


def test_a_config_needs_a_task_and_a_batch_size():
    with pytest.raises(ValueError, match="has no batch_size"):
        get_train_val_loader({"task": "hela"}, False)


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 700, 900)])
@pytest.mark.parametrize("dtype", ["f8", ">f4", "u1", "i4"])
def test_load_progress_rounds_as_numpy_does(tmp_path, capsys, shape, dtype):
    values = np.array(np.asarray(np.random.default_rng(0).random(shape)) * 250, dtype, order="F")
    np.save(tmp_path / "a.npy", values)
    loaded = load_progress(tmp_path / "a.npy", "my file")
    assert loaded.dtype == np.float16 and loaded.flags.writeable
    assert_same([loaded], [values.astype(np.float16)])
    assert "my file" in capsys.readouterr().err


@pytest.mark.parametrize("way", "NSEW")
def test_shift_data_keeps_the_type(way):
    x = noise(2, 675, 3, 2, dtype=np.float16)
    for data in (x, torch.from_numpy(x)):
        found = shift_data(f"{way.lower()}3", data)
        assert type(found) is type(data) and found.dtype == data.dtype
        assert_array_equal(found, shifted(x, 15, 15, way, 3))
        assert_array_equal(shift_data(f"{way}0", data), x)
    with pytest.raises(ValueError, match=r"got \(2, 25, 3, 2\)"):
        shift_data("N1", x[:, :25])
