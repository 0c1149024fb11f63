import errno
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from cohortveil import InputError
from cohortveil.output import FolderWriter, publish


def writing(content):
    return lambda file: file.write(content)


def parts(path):
    path.mkdir()
    (path / "part-0").write_text("rows")


def test_files_and_folders_are_for_their_owner_only(tmp_path):
    out = tmp_path / "out"
    publish(out, {"a": writing(b"1"), "b": FolderWriter(parts)})
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (out, *out.rglob("*"))}
    assert modes == {"out": 0o700, "a": 0o600, "b": 0o700, "part-0": 0o600}


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_failed_write_changes_nothing(tmp_path, monkeypatch, failure, nameless):
    if not nameless:
        monkeypatch.delattr("os.O_TMPFILE", raising=False)

    def fail(file):
        file.write(b"half")
        raise failure

    publish(tmp_path, {"a": writing(b"old")})
    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(type(failure)):
            publish(folder, {"a": writing(b"new"), "c": FolderWriter(parts), "b": fail})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


@pytest.mark.skipif(sys.platform != "linux", reason="nameless files are a Linux feature")
def test_a_kill_in_mid_write_leaves_no_file(tmp_path):
    script = """
import os, pathlib, signal, sys
from cohortveil.output import publish
def die(file):
    file.write(b"patient"); file.flush(); os.kill(os.getpid(), signal.SIGKILL)
publish(pathlib.Path(sys.argv[1]), {"a": lambda file: file.write(b"1"), "b": die})
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == []


def test_an_input_is_never_replaced_even_through_a_link(tmp_path):
    source = tmp_path / "data" / "released.csv"
    source.parent.mkdir()
    source.write_text("source")
    (tmp_path / "link").symlink_to(source.parent)
    with pytest.raises(InputError, match="would change the input"):
        publish(tmp_path / "link", {"released.csv": writing(b"x")}, [source])
    with pytest.raises(InputError, match="would change the input"):
        publish(tmp_path, {"data": FolderWriter(parts)}, [source])
    assert source.read_text() == "source"


def test_an_older_product_is_never_seen_beside_a_newer_report(tmp_path, monkeypatch):
    def written(content):
        return dict.fromkeys(("report", "table"), writing(content))

    def interrupt_at_the_table(path, target, replace=Path.replace):
        if target.name == "table":
            raise KeyboardInterrupt
        return replace(path, target)

    publish(tmp_path, written(b"older"))
    publish(tmp_path, written(b"old"), outdated=["table"])
    assert {path.name for path in tmp_path.iterdir()} == {"report", "table"}
    monkeypatch.setattr(Path, "replace", interrupt_at_the_table)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, written(b"new"), outdated=["table"])
    found = {path.name.split("-")[0]: path.read_bytes() for path in tmp_path.iterdir()}
    assert found == {"report": b"new", "superseded": b"old"}


def test_output_needs_no_proc(tmp_path, monkeypatch):
    monkeypatch.setattr("cohortveil.output._DESCRIPTORS", tmp_path / "absent")
    publish(tmp_path / "out", {"a": writing(b"1")})
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == {"a": b"1"}
