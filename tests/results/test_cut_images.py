from tests.results.blocks import GREEN, RED, photo, visible


def test_a_cut_jpeg_is_named_and_fails_the_command_while_the_others_go_on(predict, tmp_path):
    cut, _ = (photo(tmp_path / "photos" / name, RED, GREEN) for name in ("cut.jpg", "whole.jpg"))
    data = cut.read_bytes()
    cut.write_bytes(data[: (data.index(b"\xff\xda") + len(data)) // 2])
    assert "cut.jpg cannot be read: it is cut short" in predict("photos", "--out=out", status=1)
    assert visible(tmp_path / "out") == ["whole.jpg"]
