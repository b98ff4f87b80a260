"""No shipped step makes the host wait for an accelerator, and the benchmark counts what runs."""

import re
import types

import jax
import jax.numpy as jnp
import pytest

from benchmarks.compiled import summarize
from benchmarks.steps import SHIPPED, trace_step
from ssd_jax.devices import Devices, compiler_options
from ssd_jax.training import load_config
from ssd_jax.training.trainer import compile_step

COUNTS_UP = r"cond \{\s+(%\w+) = stablehlo.constant .*\s+%\w+ = stablehlo.compare +LT, %\w+, \1\b"


def open_loops(traced, platform):
    """The number of loops that do not count up to a constant."""
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    return text.count("stablehlo.while") - len(re.findall(COUNTS_UP, text))


def three_loops(x, turns):
    x = jax.lax.fori_loop(0, 5, lambda _, x: jnp.sin(x), x)
    x = jax.lax.fori_loop(0, turns, lambda _, x: jnp.cos(x), x)
    return jax.lax.while_loop(lambda x: x.sum() < 9, lambda x: 2 * x, x)


def test_loops_that_depend_on_the_data_are_told_from_fixed_ones():
    traced = jax.jit(three_loops).trace(jnp.ones(3), 4)
    assert open_loops(traced, "cuda") == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_no_shipped_step_has_a_loop_that_depends_on_the_data(name):
    traced = trace_step(load_config(name), jax.devices()[:1])
    assert open_loops(traced, "cuda") == open_loops(traced, "tpu") == 0


@pytest.mark.parametrize(("platform", "keeps_barriers"), [("cpu", True), ("gpu", False)])
def test_the_step_gets_the_options_of_the_devices_that_it_is_for(
    platform, keeps_barriers, monkeypatch
):
    """A GPU's compiler fails on a barrier, so the pass that removes them must stay on for it."""
    devices = Devices()
    assert devices.platform == jax.default_backend()
    devices.platform = platform
    monkeypatch.setattr(jax, "jit", lambda _, **options: options["compiler_options"])
    options = compile_step(types.SimpleNamespace(devices=devices))
    assert ("xla_disable_hlo_passes" in options) == keeps_barriers
    assert compiler_options() == compiler_options(jax.default_backend())


def test_the_summary_counts_each_turn_of_a_loop():
    program = """
%body (p: f32[2]) -> f32[2] {
  %p = f32[2]{0} parameter(0)
  %c = bf16[1000,500]{1,0} copy(%p)
  ROOT %f = (f32[2]{0}, /*index=1*/pred[]) fusion(%c), kind=kLoop, calls=%fused
}

ENTRY %main (x: f32[2]) -> f32[2] {
  %a = f32[2]{0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"5"}}
  %b = f32[2]{0} while(%a), body=%body
  ROOT %d = f32[2]{0} custom-call(%b), custom_call_target="__cudnn$convForward"
}
"""
    assert list(summarize(program).values()) == ["2", "1", "2, 6.00 MB", "1 of 5 turns", "1", "13"]
