import threading
import time
import types
from concurrent.futures import Future

import numpy as np
import pytest

from ssd_jax.devices import Devices
from ssd_jax.training import Config
from ssd_jax.training.feed import next_batch, send_ahead
from ssd_jax.training.loop import run_steps
from ssd_jax.training.progress import Progress


def feed_of(load, shard=lambda batch: batch):
    batches, devices = types.SimpleNamespace(load=load), types.SimpleNamespace(shard=shard)
    return send_ahead(batches, range(3), range(1), devices)


def test_batches_are_sent_ahead_and_not_by_the_thread_that_runs_the_step():
    threads, all_sent = [], threading.Event()

    def shard(batch):
        threads.append(threading.current_thread())
        if batch == 2:
            all_sent.set()
        return batch

    feed = feed_of(lambda steps, slots: iter(steps), shard)
    assert next(feed) == 0
    assert all_sent.wait(60)
    assert threading.current_thread() not in threads


def test_only_an_idle_device_counts_as_waiting():
    def slowly(steps, slots):
        return (time.sleep(0.2) for _ in steps)

    finish = Future()
    assert next_batch(feed_of(slowly), finish)[1] == 0
    finish.set_result(time.perf_counter())
    assert next_batch(feed_of(slowly), finish)[1] > 0


def test_much_waiting_is_logged_and_said_once(caplog):
    logged = []
    for waited, warnings in (0, 0), (1, 1):
        progress = Progress(Config(steps=200), lambda _, means: logged.append(means["waiting"]))
        for number in range(1, 201):
            progress.update(number, {"loss": 1.0}, waited, now=number)
        progress.close()
        assert (logged[-1], caplog.text.count("waits for images")) == (waited, warnings)


def test_the_rate_is_that_of_the_completions_and_the_first_step_has_none():
    logged = []
    config = Config(batch_size=32, log_every=1, steps=3)
    progress = Progress(config, lambda _, means: logged.append(means))
    for number, waited, now in (1, 9, 100), (2, 0.125, 100.5), (3, 0, 102.5):
        progress.update(number, {"loss": 1}, waited, now)
    progress.close()
    assert [(one.get("images_per_second"), one.get("waiting")) for one in logged] == [
        (None, None),
        (64, 0.25),
        (16, 0),
    ]


@pytest.mark.slow
def test_a_short_run_logs_no_rate_that_its_steps_could_not_have():
    def half_a_second(state, *_):
        time.sleep(0.5)
        return state, {"loss": np.ones(()), "gradient_norm": np.ones(()), "stop": np.zeros(())}

    logged, nothing = [], lambda *_: None
    config = Config(batch_size=1, steps=2)
    trainer = types.SimpleNamespace(
        config=config,
        blueprint=config,  # for its `preprocess`
        devices=Devices(),
        train_step=types.SimpleNamespace(rate_table=nothing, scored_weights=nothing),
        state=types.SimpleNamespace(step=2),
        batches=types.SimpleNamespace(load=lambda steps, _: (np.zeros(1) for _ in steps)),
        compiled=half_a_second,
    )
    writer = types.SimpleNamespace(failure=None, save=nothing, wait=nothing, raise_failure=nothing)
    writer.log = lambda _, means: logged.append(means["images_per_second"])
    run_steps(trainer, range(2), [], writer, None)
    assert len(logged) == 1 and logged[0] < 10  # at most 2, and a busy machine's error
