import re
from pathlib import Path

import jax
import numpy as np
import pytest

from ssd_jax.data import from_arrays
from ssd_jax.models import Network
from ssd_jax.training.feed import make_batches
from ssd_jax.training.step import TrainStep

ROOT = Path(__file__).parents[1]


def run_example(page, number):
    names = {"__name__": "example"}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[number], names)
    return names


@pytest.mark.slow
@pytest.mark.parametrize(("page", "name"), [("README.md", "wanted"), ("docs/api.md", "found")])
def test_the_first_example_runs(page, name):
    assert run_example(page, 0)[name].labels.any()


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 1])
def test_an_idea_from_the_recipes_makes_a_training_step(number):
    config = run_example("docs/recipes.md", number)["get_config"]()
    data = from_arrays([(np.zeros((40, 40, 3), np.uint8), [[5, 5, 30, 30]], ["cat"])])
    network = Network(config.blueprint(data.classes), frozen_stages=config.frozen_stages)
    step = TrainStep(config, network, 10)
    weights = {name: np.zeros(shape, np.float32) for name, shape in network.shapes.items()}
    batch = next(make_batches(config, data.examples).load(range(1), range(config.batch_size)))
    _, scalars = jax.eval_shape(lambda weights: step(step.init(weights), batch), weights)
    assert scalars["loss"].shape == ()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
