import pytest

from dyadcast.io.atomic import write_atomically


def test_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), write_atomically(tmp_path / "file") as temporary_path:
        temporary_path.write_text("partial")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
