import resource
from pathlib import Path

import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.drafts import draft_for, find_signature, require_replaceable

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


@pytest.mark.parametrize("content", [None, "", "made by us 7", "é" * 100 + "made by us 7"])
def test_a_new_an_empty_or_a_signed_file_may_be_replaced(content, tmp_path):
    path = tmp_path / "deep/file"
    if content is not None:
        fill(tmp_path, {"deep/file": content})
    require_replaceable(path, r"by us \d", "is not ours.")
    assert find_signature(path, r"by us \d") == ("by us 7" if content else None)


def test_any_other_file_is_replaced_only_on_request(tmp_path):
    fill(tmp_path, {"mine": "my notes on files made by us 7"})
    for signature, within in ("by them", 100), ("by us", 10):
        with pytest.raises(UserError, match="mine exists, and is not ours"):
            require_replaceable(tmp_path / "mine", signature, "is not ours.", within=within)
    require_replaceable(tmp_path / "mine", "by them", "is not ours.", overwrite=True)
    for path, cause in (tmp_path, "is a folder"), (tmp_path / "mine/a/b", "mine is a file"):
        with pytest.raises(UserError, match=cause):
            require_replaceable(path, "by us", "is not ours.", overwrite=True)
