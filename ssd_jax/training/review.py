"""Looking at a run while it trains: held-out AP, and the user's callbacks."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from ssd_jax.core.errors import UserError
from ssd_jax.core.parts import call_part, name_of
from ssd_jax.data import Example
from ssd_jax.devices import from_every_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.models import Blueprint
from ssd_jax.training.objective import TAKEN
from ssd_jax.training.state import State
from ssd_jax.training.step import TrainStep

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Review:
    """Scores all held-out images in the precision of training."""

    train_step: TrainStep
    blueprint: Blueprint
    held_out: Sequence[Example]
    write: Callable[[int, Mapping[str, float]], None]
    end_run: Callable[[int], None]
    ended: bool = False
    _detectors: dict[str, Detector] = dataclasses.field(default_factory=dict)

    def __call__(self, state: State, scalars: Mapping[str, float]) -> bool:
        """Logs the figures, and tells whether a callback has ended the run."""
        config, step = self.train_step.config, int(state.step)
        if not (self.held_out or config.callbacks):
            return False
        detector, scores, figures = self.detector_of(state, config.dtype()), None, {}
        if self.held_out:
            _, scores = predict_and_score(detector, self.held_out, detector.classes, coco=False)
            figures = {"map_11_point": scores.map_11_point or 0, "map_area": scores.map_area or 0}
            log.info("Step %d: held-out mAP %.4f (11-point), %.4f (area)", step, *figures.values())
        stop = False
        for callback in config.callbacks:
            result = call_part(callback, step, detector, scalars=scalars, scores=scores)
            own = _figures(callback, result, taken={*TAKEN, *scalars, *figures} - {"stop"})
            stop |= bool(own.pop("stop", False))
            figures |= own
        if figures:
            self.write(step, figures)
        if any(from_every_host(stop)):
            log.info("A callback ends the run at step %d", step)
            self.end_run(step)
            self.ended = True
        return self.ended

    def detector_of(self, state: State, precision: str = "float32") -> Detector:
        """The detector at this state. It compiles only the first time."""
        weights = jax.device_get(state.weights | self.train_step.scored_weights(state))
        if precision not in self._detectors:
            self._detectors[precision] = Detector(self.blueprint, weights, precision)  # type: ignore[arg-type]
        return self._detectors[precision].with_weights(weights)


def _figures(callback: Callable[..., Any], result: Any, taken: set[str]) -> dict[str, float]:
    try:
        figures = {} if result is None else {str(key): float(x) for key, x in result.items()}
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"{name_of(callback)} must return None or numbers by name, such as"
            f' {{"stop": True}}, and not {result!r:.80}.'
        ) from None
    if clashes := taken & figures.keys():
        raise UserError(f"{name_of(callback)} cannot use the name {min(clashes)}: it is taken.")
    return figures
