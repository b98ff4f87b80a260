import pytest

from ssd_jax.data import from_arrays
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.pages.report import Evaluation, write_report
from tests.inference.finder import RED, Finder, scene

BOXES = [[2, 2, 20, 20], [30, 4, 50, 30]]
PIXELS = scene((64, 64), BOXES, ((204, 0, 255), RED))  # the first is blue 1.0, and red 0.8


@pytest.mark.parametrize(("one_class", "counts"), [(False, (2, 1, 0)), (True, (1, 1, 1))])
def test_counts_are_of_what_the_detector_shows_and_ap_of_all(one_class, counts, tmp_path):
    finder = Finder(one_class_each=one_class)
    examples = from_arrays([(PIXELS, BOXES, ["red", "red"])]).examples
    (found,), scores = predict_and_score(finder, examples, ["red", "blue"], coco=False)
    assert (len(found.scores), scores.map_area, scores.mistakes.total) == (3, 1, counts)
    assert counts[0] + counts[1] == len(finder(PIXELS))

    write_report(tmp_path / "page.html", "run", Evaluation("val", examples, scores))
    page = (tmp_path / "page.html").read_text()
    assert ("shows only the best" in page) == one_class
    # The slider's stop at 0.5 and those below it agree with the headline.
    assert ('<strong class="found">2</strong>' in page) != one_class
