import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_jax import UserError
from ssd_jax.runs import checkpoints
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import load_config, run, step, train, trainer
from ssd_jax.training.overrides import override
from ssd_jax.training.pace import ENDS, Pace, fit_length
from tests import tiny

SECONDS = st.floats(0.01, 2)


@given(SECONDS, SECONDS, st.floats(0, 1), st.integers(1, 500), SECONDS, st.floats(5, 60))
def test_the_chosen_steps_fill_the_minutes(reading, cached, share, epoch, added, minutes):
    pace = Pace(reading, cached, share, epoch, added, once=20)
    steps = fit_length(pace, minutes, spent=30)[0]
    later = share * cached + (1 - share) * reading
    seconds = np.where(np.arange(steps + 1) < epoch, reading, later) + added
    assert seconds[:-1].sum() - 1e-6 <= 60 * minutes - 50 - ENDS <= seconds.sum() + 1e-6


def test_a_run_whose_start_used_up_its_time_still_trains_and_says_how_late_it_is(caplog):
    assert fit_length(Pace(1, 1, 1, 10, 0, once=25), minutes=1, spent=60)[0] == 15
    assert "about 1.8" in caplog.text


def test_a_typed_length_replaces_the_configs_own():
    timed = override(load_config("voc"), {"minutes": 3.0})
    assert (timed.minutes, timed.steps) == (3, None)
    assert override(timed, {"steps": 9}).minutes is None
    with pytest.raises(UserError, match=r"--minutes or as --config\.steps"):
        override(timed, {"minutes": 1.0, "steps": 9})


@pytest.mark.slow
def test_a_timed_run_too_long_for_the_table_of_rates_follows_its_own_schedule(
    tiny_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(Pace, "steps_in", lambda *_: 6)
    for module in (trainer, step):
        monkeypatch.setattr(module, "TABLE_STEPS", 5)
    train(tiny.get_config(steps=None, epochs=1, minutes=0.1), workdir=tmp_path)
    ours, plain = ([e["learning_rate"] for e in read_journal(r)] for r in (tmp_path, tiny_run))
    assert ours == pytest.approx(plain)


@pytest.mark.slow
def test_a_timed_run_stores_its_length_and_equals_the_run_of_that_length(
    tiny_run, tmp_path, monkeypatch
):
    # Whatever this machine's rate is, six steps fit.
    monkeypatch.setattr(Pace, "steps_in", lambda *_: 6)
    config = tiny.get_config(steps=None, minutes=0.1)
    train(config, workdir=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["steps"] == record["config"]["steps"] == 6
    ours, plain = (checkpoints.restore(folder).weights for folder in (tmp_path, tiny_run))
    assert all(np.array_equal(ours[name], plain[name]) for name in plain)

    monkeypatch.setattr(run, "measure_length", None)  # the length is picked once
    train(config, workdir=tmp_path)
    assert checkpoints.saved_steps(tmp_path)[-1] == 6
