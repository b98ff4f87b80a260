"""The command for an accelerator, in its small form on the CPU."""

import functools
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.accelerator.job import Job
from benchmarks.accelerator.parts import PARTS, Setting
from benchmarks.speed.processes import ROOT
from ssd_jax.cli.train import Train
from ssd_jax.models import Network
from ssd_jax.runs.record import SCORES
from ssd_jax.weights.pretrained import load_backbone

pytestmark = pytest.mark.slow

FULL = Setting(Path("photos"), None, Path(sys.executable), gpu=True, small=False)


def accelerator(out, *arguments):
    command = [sys.executable, "-m", "benchmarks.accelerator", f"--out={out}", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def read(file):
    return json.loads(file.read_text())


def test_the_small_form_gives_each_kind_of_figure(tmp_path):
    parts = ["profile", "resume", "tests"]  # the first is `voc` and more
    parts += ["vgg"] * bool(importlib.util.find_spec("torchvision"))
    done = accelerator(tmp_path, "--small", "--parts", *parts)
    assert done.returncode == 0, done.stdout + done.stderr
    results = {part: read(tmp_path / part / "result.json") for part in parts}
    assert {result["status"] for result in results.values()} == {"passed"}
    assert results["profile"]["images_per_second"] > 0 and 0 <= results["profile"]["waiting"] <= 1
    assert any(read(tmp_path / "profile" / "longest.json").values())
    assert "Bit-identical" in (tmp_path / "resume" / "stress.log").read_text()
    assert "vgg" not in parts or results["vgg"]["loss"]["ratio"] > 0


@pytest.mark.parametrize(("name", "frozen"), [("voc", 0), ("finetune", 3)])
def test_the_full_forms_arguments_give_the_shipped_recipe_offline(name, frozen, tmp_path):
    config = Train.parse(list(FULL.recipe(name, Job(tmp_path, tmp_path, 60)))).settings
    assert (config.steps, config.frozen_stages) == (600, frozen)
    if frozen:
        assert load_backbone(Network(config.blueprint(["a"])), config.weights).revision is None
    else:
        assert config.weights is None


@pytest.mark.parametrize(("loss", "passes"), [(0.01, True), (0.1, False)])
def test_bfloat16_may_lose_what_the_seeds_differ_by(loss, passes, tmp_path, monkeypatch):
    def pretend_to_train(job, commands, shared):
        assert shared and len(commands) == 6
        for arguments in commands.values():
            command = Train.parse(list(arguments[3:]))
            config, run = command.settings, Path(command.workdir)
            score = 0.9 + config.seed / 100 - loss * (config.precision == "bfloat16")
            run.mkdir()
            (run / SCORES).write_text(json.dumps({"coco_ap": score}))

    monkeypatch.setattr(Job, "run", pretend_to_train)
    job = Job(tmp_path, tmp_path, 60)
    assert job.attempt(functools.partial(PARTS["precision"], FULL)) == passes
    assert job.result["coco_ap"]["float32"] == pytest.approx([0.9, 0.91, 0.92])


def test_a_part_that_fails_keeps_its_figures_and_names_the_cause(tmp_path):
    def part(job):
        job.record(early=1)
        assert read(tmp_path / "result.json") == {"status": "unfinished", "early": 1}
        job.run({"fine": ("-c", ""), "broken": ("-c", "raise SystemExit('no card')")})

    assert not Job(tmp_path, tmp_path, 60).attempt(part)
    result = read(tmp_path / "result.json")
    assert result["early"] == 1 and result["status"].endswith(
        "broken.log ends with status 1: no card"
    )


def test_a_fault_in_a_part_itself_is_a_result_too(tmp_path):
    assert not Job(tmp_path, tmp_path, 60).attempt(functools.partial(PARTS["voc"], None))
    assert read(tmp_path / "result.json")["status"].startswith("failed: AttributeError")


def test_a_part_that_hangs_ends_with_all_that_it_started(tmp_path):
    script = "import subprocess as s; p = s.Popen(['sleep', '99']); print(p.pid); p.wait()"
    assert not Job(tmp_path, tmp_path, 2).attempt(lambda job: job.run({"hung": ("-c", script)}))
    assert read(tmp_path / "result.json")["status"] == "failed: not done after 2 s"
    sleeper = int((tmp_path / "hung.log").read_text())
    _, alive = psutil.wait_procs([p for p in psutil.process_iter() if p.pid == sleeper], timeout=3)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
