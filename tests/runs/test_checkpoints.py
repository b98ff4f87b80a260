import numpy as np
import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.runs import checkpoints
from ssd_jax.runs.checkpoints import Checkpoint


def save(run, step):
    weights = {"layer.kernel": np.random.default_rng(step).normal(size=20_000).astype(np.float32)}
    checkpoints.save(run, Checkpoint(step, weights, {"count": np.array(step, np.int32)}))


def test_old_checkpoints_and_unfinished_ones_are_pruned(tmp_path):
    (tmp_path / "checkpoints/3.orbax-checkpoint-tmp").mkdir(parents=True)
    for step in (2, 9, 10, 11):
        save(tmp_path, step)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"9", "10", "11"}
    assert checkpoints.restore(tmp_path).optimizer == {"count": 11}


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:-5000], lambda _: b""])
def test_damage_is_noticed_and_the_one_before_is_used(damage, tmp_path, caplog):
    save(tmp_path, 1)
    save(tmp_path, 2)
    largest = max((tmp_path / "checkpoints/2").rglob("d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(damage(largest.read_bytes()))
    assert checkpoints.restore(tmp_path).step == 1
    assert "is damaged" in caplog.text
    with pytest.raises(UserError, match="2 is damaged"):
        checkpoints.restore(tmp_path, step=2)


def test_a_chosen_step_is_opened_or_refused_with_those_that_exist(tmp_path):
    with pytest.raises(UserError, match=r"no checkpoint of step 0\. It has: none"):
        checkpoints.restore(tmp_path, step=0)
    for step in (0, 4):
        save(tmp_path, step)
    assert checkpoints.restore(tmp_path, step=0).optimizer == {"count": 0}
    with pytest.raises(UserError, match=r"no checkpoint of step 3\. It has: 0, 4"):
        checkpoints.restore(tmp_path, step=3)
