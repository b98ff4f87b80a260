"""Schedules, `(rate, steps) -> optax.Schedule`, and optimizers, `(schedule) -> optax's`."""

import math
from collections.abc import Sequence

import optax

from ssd_jax.models.network import Weights


def step_decay(
    rate: float, steps: int, *, drops: Sequence[float] = (2 / 3, 5 / 6), warmup: int = 500
) -> optax.Schedule:
    """Returns the paper's schedule, which divides the rate by 10 at these shares of the run.

    The linear warm-up is the ports' guard against early divergence. It takes at most a fifth of
    a short run.

    >>> schedule = step_decay(1e-3, 120_000)
    >>> [f"{schedule(step):.0e}" for step in (79_999, 80_000, 100_000)]
    ['1e-03', '1e-04', '1e-05']
    """
    decay = optax.piecewise_constant_schedule(rate, {round(at * steps): 0.1 for at in drops})
    return _warmed_up(decay, min(warmup, steps // 5))


def cosine_decay(rate: float, steps: int, *, warmup: float = 0.1) -> optax.Schedule:
    """Returns a schedule that falls to zero along a cosine, after this share of warm-up."""
    return _warmed_up(optax.cosine_decay_schedule(rate, steps), round(warmup * steps))


def linear_decay(rate: float, steps: int, *, warmup: float = 0.05) -> optax.Schedule:
    """Returns a schedule that falls to zero along a line, after this share of warm-up."""
    return _warmed_up(optax.linear_schedule(rate, 0, steps), round(warmup * steps))


def _warmed_up(schedule: optax.Schedule, steps: int) -> optax.Schedule:
    ramp = optax.linear_schedule(0, 1, max(steps, 1))
    return lambda step: schedule(step) * ramp(step + 1)


def caffe_sgd(
    schedule: optax.Schedule, *, momentum: float = 0.9, weight_decay: float = 5e-4
) -> optax.GradientTransformation:
    """Returns the paper's SGD, in which biases learn twice as fast and do not decay.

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
    """Returns AdamW that decays only kernels, with the backbone at `backbone_rate` of the rate."""

    def kernels(weights: Weights) -> dict[str, bool]:
        return {name: value.ndim > 1 for name, value in weights.items()}

    def backbone(weights: Weights) -> dict[str, bool]:
        return {name: name.startswith("backbone.") for name in weights}

    return optax.chain(
        optax.adamw(schedule, weight_decay=weight_decay, mask=kernels),
        optax.masked(optax.scale(backbone_rate), backbone),
    )


def muon(
    schedule: optax.Schedule, *, weight_decay: float = 0.01, backbone_rate: float = 0.015
) -> optax.GradientTransformation:
    """Returns Muon (Jordan et al., 2024) for each `NormedConv` kernel, and Adam for the rest.

    Muon's orthogonal steps teach fresh layers several times faster, at a rate that is only safe
    before a norm. So the backbone learns at `backbone_rate` times the rate, and any other kernel
    of more than 64 inputs at a rate that falls with their number.
    """

    def normed(weights: Weights) -> dict[str, optax.contrib.MuonDimensionNumbers | None]:
        matrix = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
        return {name: matrix if _is_normed(name, weights) else None for name in weights}

    def share(name: str, updates: Weights) -> float:
        if name.startswith("backbone."):
            return backbone_rate
        return 1 if _is_normed(name, updates) else min(1, 64 / math.prod(updates[name].shape[:-1]))

    return optax.chain(
        optax.contrib.muon(
            schedule,
            beta=0.9,
            adam_b2=0.99,
            weight_decay=weight_decay,
            muon_weight_dimension_numbers=normed,
            consistent_rms=0.2,  # steps as large as Adam's
        ),
        optax.stateless(lambda updates, _: {n: u * share(n, updates) for n, u in updates.items()}),
    )


def _is_normed(name: str, weights: Weights) -> bool:
    return f"{name.removesuffix('.conv.kernel')}.norm.scale" in weights
