import importlib
import re
import shlex
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
import pytest
import tyro
from PIL import Image

import ssd_jax
from ssd_jax import training
from ssd_jax.cli.main import COMMANDS, command_class
from ssd_jax.data import from_arrays, open_dataset
from ssd_jax.models import Network
from ssd_jax.training.feed import make_batches
from ssd_jax.training.plan import without_data
from ssd_jax.training.settings import settings_of
from ssd_jax.training.step import TrainStep

ROOT = Path(__file__).parents[1]
PUBLIC = "augment data devices export inference metrics models ports training"

each_page = pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)


def snippets(page):
    return re.findall(r"```py(?:thon)?\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_example(page, number):
    names = {"__name__": "example"}
    exec(snippets(page)[number], names)
    return names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "number", "name"), [("README.md", 1, "wanted"), ("docs/api.md", 0, "found")]
)
def test_the_example_of_the_method_runs(page, number, name):
    assert run_example(page, number)[name].labels.any()


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 1])
def test_an_idea_from_the_recipes_makes_a_training_step(number):
    config = without_data(run_example("docs/recipes.md", number)["get_config"]())
    data = from_arrays([(np.zeros((40, 40, 3), np.uint8), [[5, 5, 30, 30]], ["cat"])])
    network = Network(config.blueprint(data.classes), frozen_stages=config.frozen_stages)
    step = TrainStep(config, network, 10)
    weights = {name: np.zeros(shape, np.float32) for name, shape in network.shapes.items()}
    batch = next(make_batches(config, data.examples).load(range(1), range(config.batch_size)))
    _, scalars = jax.eval_shape(lambda weights: step(step.init(weights), batch), weights)
    assert scalars["loss"].shape == ()


@pytest.mark.slow
def test_the_steps_of_the_method_follow_from_each_other():
    def steps(**names):
        names |= {"ssd_jax": ssd_jax, "boxes": [[0.2, 0.2, 0.7, 0.9]], "labels": [12]}
        exec("".join(snippets("docs/how-ssd-works.md")), names)
        return names["total"], names["image"]

    shapes = {"offsets": (8732, 4), "logits": (8732, 21), "image": (300, 300, 3)}
    arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    total, image = jax.eval_shape(steps, key=jax.random.key(0), **arrays)
    assert (total.shape, image.shape) == ((), (300, 300, 3))


def test_the_config_of_your_own_loads():
    assert run_example("docs/research.md", 0)["get_config"]().optimizer is optax.lion


def test_arrays_reach_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in 1, 2:
        Image.new("RGB", (400, 500), number).save(f"photos/{number}.jpg")
    monkeypatch.setattr(training, "train", called := mock.create_autospec(training.train))
    run_example("docs/your-data.md", 0)
    assert open_dataset(called.call_args.kwargs["data"]).classes == ("dog", "person")


def test_result_files_are_scored_in_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box = "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>30</xmax><ymax>30</ymax></bndbox>"
    size = "<size><width>40</width><height>40</height></size>"
    xml = f"<annotation>{size}<object><name>dog</name>{box}</object></annotation>"
    for name, text in {
        "VOCdevkit/VOC2007/Annotations/a.xml": xml,
        "VOCdevkit/VOC2007/ImageSets/Main/test.txt": "a",
        "results/comp4_det_test_dog.txt": "a 0.9 5 5 30 30",
    }.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text)
    assert run_example("docs/evaluation.md", 0)["scores"].map_area == 1


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (link or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"


@each_page
def test_settings_exist(page):
    def exists(value, name):
        key, _, rest = name.partition(".")
        settings = settings_of(value)
        return key in settings and (not rest or exists(settings[key], rest))

    configs = [training.load_config(name) for name in ("finetune", "classic")]
    names = re.findall(r"--config\.([a-z_]+(?:\.[a-z_]+)*)", page.read_text())
    assert [name for name in names if not any(exists(config, name) for config in configs)] == []


@pytest.mark.slow
@each_page
def test_commands_parse(page, monkeypatch, tmp_path):
    """Synopses, which have brackets, are no commands. No run is there to fork or start from."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ssd_jax.cli.train.start_jax", mock.Mock())
    for line in re.findall(r"^ssd-jax ([^[\n]*)$", page.read_text(), re.MULTILINE):
        name, *arguments = shlex.split(re.sub(r"--(fork|init)=\S+", "", line), comments=True)
        assert name in COMMANDS
        command = command_class(name)
        parse = getattr(command, "parse", None)
        assert isinstance(parse(arguments) if parse else tyro.cli(command, args=arguments), command)


@pytest.mark.parametrize("package", ["", *(f".{name}" for name in PUBLIC.split())])
def test_every_public_name_is_in_the_api(package):
    prose = re.sub(r"```.*?```", "", (ROOT / "docs/api.md").read_text(), flags=re.DOTALL)
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", prose))))
    assert set(importlib.import_module(f"ssd_jax{package}").__all__) - words == set()
