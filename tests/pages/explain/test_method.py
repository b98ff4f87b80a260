import functools

import numpy as np
import pytest

import ssd_jax
from ssd_jax.pages.explain import Subject, choose_method, explain
from ssd_jax.training import Config
from tests.pages.explain.untrained import SETTINGS, VARIANCES, make_run

pytestmark = pytest.mark.slow


def strict(objects, priors, threshold=0.7):
    return ssd_jax.match(objects, priors, threshold)


def test_a_users_matcher_is_left_out_until_its_config_is_given(visit, tmp_path):
    run = make_run(tmp_path, matcher=functools.partial(strict, threshold=0.6), box_weight=3.0)
    subject = Subject("grey", np.zeros((64, 96, 3), np.uint8), np.array([[0, 0, 0.5, 0.5]]), ["猫"])
    page = visit(explain(subject, choose_method(run), tmp_path / "out"))
    assert "strict, which needs --config" in page.locator("#sources").inner_text()
    assert page.locator("nav a").all_inner_texts() == ["Priors", "Suppression", "Augmentation"]

    # The config only gives the code. The rest is as the run was trained.
    method = choose_method(run, Config(matcher=strict))
    assert (method.config.matcher.func, method.config.matcher.keywords) == (
        strict,
        {"threshold": 0.6},
    )
    assert (method.config.box_weight, method.config.augment) == (3, SETTINGS["augment"])
    assert {source.origin for source in method.sources.values()} == {"the run's"}


def test_a_config_beside_a_run_that_needs_none_is_shown_as_not_the_runs(tmp_path):
    run = make_run(tmp_path, box_loss=ssd_jax.giou_loss, box_weight=2.0)
    method = choose_method(run, Config(augment=SETTINGS["augment"]))
    own = {role for role, source in method.sources.items() if source.origin == "the run's"}
    assert own == {"objective", "augment"}
    assert (method.config.box_loss, method.config.box_weight) == (ssd_jax.localization_loss, 1)
    # Weights only work with their own priors, whatever the config says.
    assert (method.config.size, method.config.variances) == ((64, 96), VARIANCES)
    with pytest.raises(ssd_jax.UserError, match="has the outputs"):
        choose_method(run, Config(outputs={"centerness": 1}))


def test_what_the_plan_chose_is_shown(tmp_path):
    chosen = ssd_jax.Augmentation(flip=False)
    run = make_run(tmp_path, reasons={"augment.flip": "arrows"}, augment=chosen)
    for config in None, Config(augment=ssd_jax.Augmentation(flip="auto")):
        method = choose_method(run, config)
        assert method.config.augment.flip is False
        assert method.sources["augment"].origin == "the run's"


@pytest.mark.parametrize("picture_size", ["auto", None])
def test_the_page_says_if_training_would_choose_its_scale_from_the_data(tmp_path, picture_size):
    method = choose_method(config=Config(**SETTINGS, picture_size=picture_size))
    subject = Subject("grey", np.zeros((64, 96, 3), np.uint8), np.array([[0, 0, 0.5, 0.5]]), ["猫"])
    text = explain(subject, method, tmp_path).read_text("utf-8")
    assert ("chooses a scale from its data" in text) == (picture_size == "auto")
