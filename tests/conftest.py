import os
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public photographs and annotations, which is not part of the repository."""
    if "SSD_JAX_TEST_DATA" not in os.environ:
        pytest.skip("needs real data: set SSD_JAX_TEST_DATA (see docs/testing.md)")
    return Path(os.environ["SSD_JAX_TEST_DATA"]).resolve()
