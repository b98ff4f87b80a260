import numpy as np
import pytest

from ssd_jax import COCO300, VOC300, VOC512, make_priors, prior_levels


def test_the_references_check_values():
    priors = np.asarray(make_priors(), np.float64)
    np.testing.assert_allclose(priors[0], [0.013333, 0.013333, 0.1, 0.1], atol=1e-6)
    np.testing.assert_allclose(priors[-1], [0.5, 0.5, 0.622254, 1.244508], atol=1e-6)
    assert priors.sum() == pytest.approx(11908.7519, abs=1e-3)


@pytest.mark.parametrize(
    ("spec", "count", "smallest"), [(COCO300, 8732, 21 / 300), (VOC512, 24564, 35 / 512)]
)
def test_the_rest_of_the_family(spec, count, smallest):
    assert make_priors(spec).shape == (count, 4)
    assert prior_levels(spec).shape == (count,)
    assert make_priors(spec)[0, 2] == pytest.approx(smallest)


def test_the_order_within_a_cell_and_of_cells():
    second_map = np.asarray(make_priors())[5776:] * 300
    root2, root3, large = 2**0.5, 3**0.5, (60 * 111) ** 0.5
    widths = [60, large, 60 * root2, 60 / root2, 60 * root3, 60 / root3]
    np.testing.assert_allclose(second_map[:6, 2], widths, rtol=1e-6)
    np.testing.assert_allclose(
        second_map[[0, 6, 6 * 19], :2], [[8, 8], [24, 8], [8, 24]], rtol=1e-6
    )


def test_priors_of_a_wide_input_stay_square_in_pixels_and_cover_it_evenly():
    spec = VOC300.fit((150, 600), [(19, 75), (10, 38), (5, 19), (3, 10), (1, 8), (1, 6)])
    priors = np.asarray(make_priors(spec))
    np.testing.assert_allclose(priors[0] * (600, 150, 600, 150), [4, 75 / 19, 30, 30], rtol=1e-6)
    np.testing.assert_allclose(priors[:, :2].mean(axis=0), 0.5, atol=1e-4)


def test_fitting_needs_a_map_for_each_level():
    with pytest.raises(ValueError, match="6 levels, for 2 maps"):
        VOC300.fit((300, 300), [(38, 38), (19, 19)])
