"""All writing during a run, in one background thread on the first host."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.devices import on_first_host
from ssd_jax.models.network import Weights
from ssd_jax.runs import checkpoints
from ssd_jax.runs.claim import confirm_writer, take_over
from ssd_jax.runs.journal import Journal
from ssd_jax.training.config import Config
from ssd_jax.training.state import State, to_checkpoint

log = logging.getLogger(__name__)


class Writer:
    """Training goes on while it writes. After a failure it writes no more, and sets `failure`."""

    def __init__(self, run: epath.Path, step: int, config: Config) -> None:
        self.run, self._config, self._logger_failed = run, config, False
        self.failure: Exception | None = None
        self._token = on_first_host(lambda: take_over(run))
        self._journal = on_first_host(lambda: Journal(run, step))
        self._thread = ThreadPoolExecutor(1)
        self._saved = max(checkpoints.saved_steps(run), default=0)

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        """Logs scalars for the state after `step` steps."""
        self._submit(lambda journal: journal.write(step, scalars))
        self.tell_logger(step, scalars)

    def tell_logger(self, step: int, scalars: Mapping[str, float]) -> None:
        """Calls the user's logger, from this thread because MLflow's active run belongs to it."""
        try:
            if self._config.logger and self._journal:
                self._config.logger(step, dict(scalars))
        except Exception as error:  # a tracking server that is down must not cost the run
            if not self._logger_failed:
                log.warning("The logger failed at step %d, and training goes on: %r", step, error)
            self._logger_failed = True

    def save(self, state: State, scored: Weights) -> None:
        """Starts a checkpoint. It first waits for the last one, so that copies cannot pile up."""
        if self._journal is None:
            return
        self.wait()
        checkpoint = to_checkpoint(state, scored)

        def write(journal: Journal) -> None:
            if not all(np.isfinite(value).all() for value in jax.tree.leaves(checkpoint.weights)):
                raise UserError(f"The weights are not finite after step {checkpoint.step}.")
            confirm_writer(self.run, self._token)
            journal.publish()  # first, so that a kill leaves no checkpoint without its log
            if checkpoint.step > self._saved:
                checkpoints.save(self.run, checkpoint, self._config.keep_checkpoints)
                self._saved = checkpoint.step

        self._submit(write)

    def close(self) -> None:
        """Finishes the writing, and ends the thread."""
        self._submit(Journal.close)
        self._thread.shutdown()

    def wait(self) -> None:
        """Waits until everything so far is written."""
        self._thread.submit(lambda: None).result()

    def raise_failure(self) -> None:
        """Tells the user what a failed write has cost."""
        if self.failure:
            kept = f"the checkpoint of step {self._saved}" if self._saved else "the start"
            raise UserError(
                f"Could not write to {self.run}: {str(self.failure)[:400]}\n"
                f"Once that is put right, the same command goes on from {kept}."
            ) from self.failure

    def _submit(self, work: Callable[[Journal], None]) -> None:
        def attempt() -> None:
            try:
                if self._journal and not self.failure:
                    work(self._journal)
            except Exception as error:  # TensorStore reports a full disk as a ValueError
                self.failure = error

        self._thread.submit(attempt)
