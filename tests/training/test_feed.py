import threading
import time
import types

from ssd_jax.training import Config
from ssd_jax.training.feed import Feed
from ssd_jax.training.progress import Progress


def feed_of(load, shard=lambda batch: batch):
    batches, devices = types.SimpleNamespace(load=load), types.SimpleNamespace(shard=shard)
    return Feed(batches, range(3), range(1), devices)


def test_batches_are_sent_ahead_and_not_by_the_thread_that_runs_the_step():
    threads, all_sent = [], threading.Event()

    def shard(batch):
        threads.append(threading.current_thread())
        if batch == 2:
            all_sent.set()
        return batch

    feed = feed_of(lambda steps, slots: iter(steps), shard)
    assert feed.next(None)[0] == 0
    assert all_sent.wait(60)
    assert threading.current_thread() not in threads


def test_only_an_idle_device_counts_as_waiting():
    def slowly(steps, slots):
        return (time.sleep(0.2) for _ in steps)

    done = threading.Event()
    assert feed_of(slowly).next(types.SimpleNamespace(block_until_ready=done.wait))[1] == 0
    done.set()
    assert feed_of(slowly).next(None)[1] > 0


def test_much_waiting_is_logged_and_said_once(caplog):
    logged = []
    for waited, warnings in (0, 0), (1, 1):
        step = types.SimpleNamespace(config=Config(), steps=200)
        progress = Progress(step, lambda _, means: logged.append(means["waiting"]))
        for number in range(1, 201):
            progress.update(number, {"loss": 1.0}, waited)
        progress.close()
        assert (logged[-1], caplog.text.count("waits for pictures")) == (waited, warnings)
