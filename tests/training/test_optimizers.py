import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ssd_jax.training import load_config, optimizers

WEIGHTS = {
    "conv.kernel": jnp.array(2.0),
    "conv.bias": jnp.array(3.0),
    "norms.0.scale": jnp.array(20.0),
}


@pytest.mark.parametrize(
    ("name", "boundary", "before", "after"),
    [
        ("voc", 500, 1e-3, 1e-3),
        ("voc", 80_000, 1e-3, 1e-4),
        ("voc", 100_000, 1e-4, 1e-5),
        ("voc", 119_999, 1e-5, 1e-5),
        ("voc07", 40_000, 1e-3, 1e-4),
        ("voc07", 50_000, 1e-4, 1e-5),
        ("voc512", 80_000, 1e-3, 1e-4),
        ("coco", 280_000, 1e-3, 1e-4),
        ("coco", 360_000, 1e-4, 1e-5),
    ],
)
def test_the_published_optimizer_equals_caffes_across_a_boundary(name, boundary, before, after):
    config = load_config(name)
    optimizer = config.optimizer(config.schedule(config.learning_rate, config.steps))
    state = optax.tree.set(optimizer.init(WEIGHTS), count=jnp.int32(boundary - 1))
    velocity = dict.fromkeys(WEIGHTS, 0.0)
    for rate in (before, after):
        updates, state = optimizer.update(
            jax.tree.map(lambda _: jnp.array(0.01), WEIGHTS), state, WEIGHTS
        )
        for key, weight in WEIGHTS.items():
            rate_factor, decay = (2, 0) if key == "conv.bias" else (1, 5e-4)
            velocity[key] = 0.9 * velocity[key] + rate_factor * rate * (0.01 + decay * weight)
            np.testing.assert_allclose(-updates[key], velocity[key], rtol=1e-5)


def test_fewer_steps_scale_the_schedule():
    schedule = load_config("voc").schedule(1.0, 120)
    rates = [schedule(step) for step in (0, 23, 79, 80, 99, 100)]
    np.testing.assert_allclose(rates, [1 / 24, 1, 1, 0.1, 0.1, 0.01], rtol=1e-5)


def test_linear_decay_warms_up_and_ends_at_zero():
    schedule = optimizers.linear_decay(1.0, 200)
    rates = [schedule(step) for step in (0, 9, 100, 200)]
    np.testing.assert_allclose(rates, [0.1, 0.955, 0.5, 0], rtol=1e-5)


@pytest.mark.slow
def test_muon_takes_bold_steps_only_before_a_norm():
    shapes = {
        "neck.0.conv.kernel": (3, 3, 16, 8),
        "neck.0.norm.scale": (8,),
        "narrow.conv.kernel": (1, 1, 64, 4),
        "wide.conv.kernel": (3, 3, 512, 4),
        "backbone.conv1.kernel": (3, 3, 3, 4),
    }
    rng = np.random.default_rng(0)
    gradients = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    gradients["neck.0.conv.kernel"] *= np.geomspace(1, 20, 8, dtype=np.float32)
    weights, optimizer = optax.tree.zeros_like(gradients), optimizers.muon(lambda _: 1.0)
    steps, _ = jax.jit(optimizer.update)(gradients, optimizer.init(weights), weights)

    # Every direction moves about as far, and a weight by a fifth of the rate.
    lengths = np.linalg.svdvals(np.reshape(steps["neck.0.conv.kernel"], (144, 8)))
    np.testing.assert_allclose(lengths, 0.2 * 144**0.5, rtol=0.35)
    # Adam's first step is the gradient's sign, which Nesterov's momentum lengthens.
    shares = {"narrow.conv.kernel": 1, "wide.conv.kernel": 1 / 72, "backbone.conv1.kernel": 0.015}
    for name, share in shares.items():
        expected = -share * (1 + 0.9 * 0.1 / (1 - 0.9**2)) * np.sign(gradients[name])
        np.testing.assert_allclose(steps[name], expected, rtol=1e-2)
