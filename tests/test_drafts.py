import resource
from pathlib import Path

import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.drafts import draft_for

BEFORE = {"a": "old", "mine": "mine", "deep/b": "old", "gone/deeper/c": "old"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def renew(folder):
    with draft_for(folder, [folder / "gone/deeper/c"]) as draft:
        fill(draft, {"a": "new", "deep/b": "new", "more/d": "new"})


def test_a_draft_replaces_its_namesakes_and_the_obsolete_and_nothing_else(tmp_path):
    fill(tmp_path, BEFORE)
    renew(tmp_path)
    assert contents(tmp_path) == {"a": "new", "mine": "mine", "deep/b": "new", "more/d": "new"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "deep", "mine", "more"]


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("moment", range(6))
def test_ctrl_c_at_any_move_leaves_the_folder_as_it_was(moment, moved, tmp_path, monkeypatch):
    fill(tmp_path, BEFORE)
    rename, calls = Path.rename, iter(range(100))

    def interrupted(source, target):
        now = next(calls) == moment
        if moved or not now:
            rename(source, target)
        if now:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        renew(tmp_path)
    assert contents(tmp_path) == BEFORE


def test_no_room_gives_a_message_and_leaves_not_even_a_folder(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match="as it was"), draft_for(tmp_path / "a/b") as draft:
            (draft / "large").write_bytes(bytes(2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_file_never_takes_the_place_of_a_folder(tmp_path):
    fill(tmp_path, {"a/mine": "mine"})
    with pytest.raises(UserError, match="is a folder"), draft_for(tmp_path) as draft:
        fill(draft, {"a": "new"})
    assert contents(tmp_path) == {"a/mine": "mine"}
