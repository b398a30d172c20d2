import errno
import time
from pathlib import Path

import pytest

from sb3_banana import files
from tests.systems import WINDOWS


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """Has model.zip open. Other systems are made to refuse its replacement meanwhile, as Windows does."""
    replace = Path.replace

    def replace_unless_open(source, target):
        if not file.closed:
            raise PermissionError(errno.EACCES, "Access is denied", str(source))
        return replace(source, target)

    if not WINDOWS:
        monkeypatch.setattr(Path, "replace", replace_unless_open)
        monkeypatch.setattr(files, "_RETRIES", 3)
    (tmp_path / "model.zip").write_bytes(b"old")
    with (tmp_path / "model.zip").open("rb") as file:
        yield file


def test_a_save_waits_for_a_reader_to_finish(tmp_path, monkeypatch, reader):
    monkeypatch.setattr(time, "sleep", lambda _: reader.close())
    with files.atomic_write(reader.name) as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_file_that_stays_open_is_named_and_kept(tmp_path, monkeypatch, reader):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with pytest.raises(PermissionError, match=r"Could not write .*model\.zip"), files.atomic_write(reader.name) as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
