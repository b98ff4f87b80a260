"""Schedules, `(rate, steps) -> optax.Schedule`, and optimizers, `(schedule) -> optax's`."""

from collections.abc import Sequence

import optax

from ssd_jax.models.network import Weights


def step_decay(
    rate: float, steps: int, *, drops: Sequence[float] = (2 / 3, 5 / 6), warmup: int = 500
) -> optax.Schedule:
    """The reference's: divide by 10 at these shares of the run.

    The linear warm-up is the ports' guard against early divergence. It takes at most a fifth of
    a short run.

    >>> schedule = step_decay(1e-3, 120_000)
    >>> [f"{schedule(step):.0e}" for step in (79_999, 80_000, 100_000)]
    ['1e-03', '1e-04', '1e-05']
    """
    decay = optax.piecewise_constant_schedule(rate, {round(at * steps): 0.1 for at in drops})
    return _warmed_up(decay, min(warmup, steps // 5))


def cosine_decay(rate: float, steps: int, *, warmup: float = 0.1) -> optax.Schedule:
    """Falls to zero along a cosine, after a warm-up over this share of the run."""
    return _warmed_up(optax.cosine_decay_schedule(rate, steps), round(warmup * steps))


def _warmed_up(schedule: optax.Schedule, steps: int) -> optax.Schedule:
    ramp = optax.linear_schedule(0, 1, max(steps, 1))
    return lambda step: schedule(step) * ramp(step + 1)


def caffe_sgd(
    schedule: optax.Schedule, *, momentum: float = 0.9, weight_decay: float = 5e-4
) -> optax.GradientTransformation:
    """The reference's SGD: biases learn twice as fast and do not decay.

    The rate enters before the momentum, as in Caffe, so a drop takes effect gradually.
    """
    return optax.chain(
        optax.add_decayed_weights(weight_decay, lambda w: {n: not n.endswith(".bias") for n in w}),
        optax.masked(optax.scale(2), lambda w: {name: name.endswith(".bias") for name in w}),
        optax.scale_by_learning_rate(schedule),
        optax.trace(momentum),
    )


def adamw(
    schedule: optax.Schedule, *, weight_decay: float = 0.01, backbone_rate: float = 1.0
) -> optax.GradientTransformation:
    """AdamW that decays only kernels. The backbone learns at `backbone_rate` times the rate."""

    def kernels(weights: Weights) -> dict[str, bool]:
        return {name: value.ndim > 1 for name, value in weights.items()}

    def backbone(weights: Weights) -> dict[str, bool]:
        return {name: name.startswith("backbone.") for name in weights}

    return optax.chain(
        optax.adamw(schedule, weight_decay=weight_decay, mask=kernels),
        optax.masked(optax.scale(backbone_rate), backbone),
    )
