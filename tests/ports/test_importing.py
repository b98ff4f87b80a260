import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import ssd_jax
from ssd_jax.core.errors import UserError
from ssd_jax.data import from_arrays
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.models import CAFFE
from ssd_jax.ports import Conventions, import_checkpoint, read_checkpoint
from ssd_jax.runs.record import read_blueprint
from ssd_jax.training import Config
from ssd_jax.training.start import from_run, with_model_of
from tests.ports.checkpoints import amdegroot, convolution, reduced_vgg
from tests.weights.torch_format import legacy_bytes

pytestmark = pytest.mark.slow

WITHOUT_TORCH = """
import sys

class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoTorch())
from ssd_jax.cli.main import main
main()
"""
PIXELS = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


@pytest.fixture
def file(tmp_path):
    def write(tensors, name="ssd.pth"):
        (tmp_path / name).write_bytes(legacy_bytes(tensors))
        return tmp_path / name

    yield write
    for path in tmp_path.glob("*.pth"):
        path.unlink()


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """A run with COCO's 90 labels, and what the command said on making it."""
    folder = tmp_path_factory.mktemp("import")
    (folder / "ssd.pth").write_bytes(legacy_bytes({"model": amdegroot(90)}))
    arguments = ["import", folder / "ssd.pth", f"--out={folder / 'run'}", "--clip=sizes"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder / "run", done.stderr


def test_the_command_needs_no_pytorch_and_states_what_it_assumed(imported):
    run, said = imported
    assert "channels: rgb (assumed; --channels changes it)" in said
    assert "classes: COCO's, by category id (assumed" in said
    assert "clip: sizes (as given)" in said
    blueprint = ssd_jax.load(run).blueprint
    assert (blueprint.normalization, blueprint.preprocess.antialias) == (CAFFE, False)
    assert (blueprint.priors.clip, blueprint.priors.levels) == ("sizes", ssd_jax.COCO300.levels)


def test_result_files_carry_cocos_category_ids(imported, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    arguments = ["predict", imported[0], tmp_path / "a.png", f"--out={tmp_path}", "--format=coco"]
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *arguments], check=True)
    index = json.loads((tmp_path / "detections_index.json").read_text())
    ids = {category["name"]: category["id"] for category in index["categories"]}
    assert (ids["person"], ids["stop sign"], ids["toothbrush"], len(ids)) == (1, 13, 90, 90)


def test_classes_with_gaps_are_scored_by_name(imported):
    detector = ssd_jax.load(imported[0])
    found = detector(PIXELS, threshold=0)
    best = next(i for i, name in enumerate(found.names) if not name.startswith("unused"))
    classes = ["unicorn", found.names[best]]
    data = from_arrays([(PIXELS, found.boxes[[best]], classes[1:])], classes=classes)
    assert predict_and_score(detector, data.examples, data.classes)[1].map_area == 1


def test_training_from_it_keeps_the_heads_of_shared_classes(imported):
    config = with_model_of(Config(), read_blueprint(imported[0]))
    blueprint = config.blueprint(("unicorn", "stop sign"))
    weights = from_run(config, blueprint, imported[0]).checkpoint.weights
    stored = amdegroot(90)["conf.0.bias"].reshape(4, 91)
    biases = weights["class_heads.0.conv.bias"].reshape(4, 3)
    np.testing.assert_array_equal(biases[:, [0, 2]], stored[:, [0, 13]])


def test_nothing_is_overwritten(imported, tmp_path):
    checkpoint = imported[0].with_name("ssd.pth")
    with pytest.raises(UserError, match="already holds a run"):
        import_checkpoint(checkpoint, imported[0])
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="is not a run"):
        import_checkpoint(checkpoint, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("name", "given", "red", "largest"),
    [
        ("ssd300_mAP_77.43_v2.pth", Conventions(), 0, 1.0),
        ("ssd_300_VOC0712 (1).pth", Conventions(), 2, 1.244508),
        ("renamed.pth", Conventions(channels="bgr", clip="nothing"), 2, 1.244508),
        ("ssd_300_VOC0712.pth", Conventions(channels="rgb", clip="all"), 0, 1.0),
    ],
)
def test_the_file_converted_from_caffe_reads_bgr_with_unclipped_priors(
    name, given, red, largest, file
):
    tensors = amdegroot()
    blueprint, weights = read_checkpoint(file(tensors, name), given)
    assert (
        weights["backbone.blocks.0.0.kernel"][0, 1, 0, 7] == tensors["vgg.0.weight"][7, red, 0, 1]
    )
    assert ssd_jax.make_priors(blueprint.priors).max() == pytest.approx(largest)
    assert blueprint.priors.levels == ssd_jax.VOC300.levels


def test_own_classes_and_priors(file, tmp_path):
    (tmp_path / "names.txt").write_text("cat\ndog\n")
    given = Conventions(classes=tmp_path / "names.txt", priors="voc")
    blueprint, _ = read_checkpoint(file(amdegroot(2)), given)
    assert (blueprint.classes, blueprint.priors.levels) == (("cat", "dog"), ssd_jax.VOC300.levels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"L2Norm.weight": None}, r"lacks L2Norm\.weight"),
        ({"conf.0.bias": np.zeros(8, np.float32)}, r"conf\.0\.bias is \(8,\), and \(84,\)"),
        ({"loc.5.bias": np.full(16, np.inf, np.float32)}, r"loc\.5\.bias does not hold finite"),
        (convolution("extras.8", 256, 128, 1), r"no place for 'extras\.8\."),
    ],
)
def test_a_wrong_tensor_is_named_and_nothing_is_written(change, message, file, tmp_path):
    tensors = {name: value for name, value in (amdegroot() | change).items() if value is not None}
    with pytest.raises(UserError, match=message):
        import_checkpoint(file(tensors), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_backbones_file_is_sent_to_train(file):
    with pytest.raises(UserError, match=r"--config\.weights"):
        read_checkpoint(file(reduced_vgg()))
