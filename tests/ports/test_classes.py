import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.ports.classes import read_classes, usual_classes


@pytest.mark.parametrize(
    ("count", "label", "name"),
    [
        (20, 15, "person"),
        (80, 12, "stop sign"),
        (90, 13, "stop sign"),
        (90, 90, "toothbrush"),
        (200, 80, "toothbrush"),
        (3, 3, "class 3"),
    ],
)
def test_usual_names_are_distinct_and_in_the_ports_order(count, label, name):
    _, classes = usual_classes(count)
    assert len(set(classes)) == len(classes) == count
    assert classes[label - 1] == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("first", ["", "__background__\r\n", "BACKGROUND\n"])
def test_a_file_of_names(encoding, first, tmp_path):
    (tmp_path / "names").write_bytes(f"{first}猫 \r\n\r\nN/A\nN/A\nred, ripe".encode(encoding))
    assert read_classes(tmp_path / "names", 4) == ("猫", "unused 2", "unused 3", "red, ripe")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\nc", "has 3 names, one a line, and the checkpoint has 2"),
        ("a\na ", "'a' 2 times"),
        ("__background__\na", "has 1 names"),
    ],
)
def test_names_that_do_not_fit_are_refused(text, message, tmp_path):
    (tmp_path / "names").write_text(text)
    with pytest.raises(UserError, match=message):
        read_classes(tmp_path / "names", 2)
