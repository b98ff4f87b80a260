import functools

import pytest

import ssd_jax
from ssd_jax.pages.explain import choose_method
from ssd_jax.runs.record import read_record, write_record
from ssd_jax.training import Config
from tests.pages.explain.untrained import SETTINGS, VARIANCES, make_run

pytestmark = pytest.mark.slow


def strict(objects, priors):
    return ssd_jax.match(objects, priors, 0.7)


def test_a_users_matcher_is_never_passed_off_as_shown(tmp_path):
    run = make_run(tmp_path, matcher=strict)
    method = choose_method(run)
    assert (method.matcher.origin, method.matcher.keywords["threshold"]) == ("the default", 0.5)
    assert method.matcher.replaces.endswith("strict")
    assert (method.augment.origin, method.augment.call) == ("the run's", SETTINGS["augment"])

    method = choose_method(run, Config(matcher=strict))
    assert (method.matcher.call, method.matcher.origin) == (strict, "the config's")
    assert not method.matcher.is_papers
    # Weights only work with their own priors, whatever the config says.
    assert (method.priors.image_size, method.variances) == ((64, 96), VARIANCES)


def test_what_the_plan_chose_is_shown(tmp_path):
    run = make_run(tmp_path, augment=ssd_jax.Augmentation(flip="auto"))
    plan = {"augment.flip": {"value": False, "reason": "arrows"}}
    write_record(tmp_path, read_record(run) | {"plan": plan})
    assert choose_method(run).augment.call.flip is False


def test_a_config_alone_gives_its_priors():
    matcher = functools.partial(ssd_jax.match, force_best=False)
    method = choose_method(config=Config(**SETTINGS | {"matcher": matcher}))
    assert [level.cells for level in method.priors.levels] == [(8, 12), (4, 6), (2, 3)]
    assert method.matcher.keywords == {"threshold": 0.5, "force_best": False}


def test_a_run_with_the_packages_other_parts_is_shown_with_those(tmp_path):
    run = make_run(
        tmp_path,
        matcher=functools.partial(ssd_jax.match_adaptive, nearest=3),
        box_loss=ssd_jax.giou_loss,
        class_loss=ssd_jax.ClassLoss(ssd_jax.quality_focal_loss, ssd_jax.sigmoid_scores),
    )
    method = choose_method(run)
    parts = method.matcher, method.box_loss, method.class_loss
    assert [part.name for part in parts] == ["match_adaptive", "giou_loss", "quality_focal_loss"]
    assert {(part.origin, part.is_papers) for part in parts} == {("the run's", False)}
    assert method.matcher.call.keywords["nearest"] == 3
