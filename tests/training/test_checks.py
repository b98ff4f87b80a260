import pytest
from flax import nnx

from ssd_jax import UserError
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import train
from tests import tiny

pytestmark = pytest.mark.slow


def one_too_many(channels, outputs, *, rngs, dtype):
    return nnx.Conv(channels, outputs + 1, (1, 1), rngs=rngs)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"decoder": lambda outputs, _: outputs["offsets"]}, "must return boxes and scores"),
        ({"decoder": lambda outputs, _: (outputs["offsets"],) * 2}, "the scores has the shape"),
        ({"scored_weights": lambda state, _: state}, "must return weights by name"),
        ({"optimizer": lambda schedule: schedule}, "must return an optax"),
        ({"schedule": lambda rate, _: rate}, "must return a function"),
        ({"objective": lambda *_: {"positives": 1}}, "at least one term"),
        ({"objective": lambda *_: {"positives": 1, "a": 1.0, "logged": 2.0}}, "`logged`"),
        ({"head": one_too_many}, "as many channels as"),
    ],
)
def test_a_part_with_a_wrong_result_is_named_before_the_first_step(part, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tiny.get_config(**part), workdir=tmp_path)
    assert not read_journal(tmp_path)
