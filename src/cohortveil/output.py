"""Writing output: whole or not at all, for its owner only, and never over an input."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cohortveil.errors import InputError

FileWriter = Callable[[BinaryIO], object]
_DESCRIPTORS = Path("/proc/self/fd")


@dataclass(frozen=True)
class FolderWriter:
    """Output that a cluster writes as a folder of parts, at a path that does not exist yet."""

    write: Callable[[Path], object]


Writer = FileWriter | FolderWriter


def check_room(folder: Path, size: int) -> None:
    """Write that many bytes and discard them, which also meets a quota or a limit on file size."""
    with _naming(folder), tempfile.TemporaryFile(dir=_nearest(folder)) as file:
        file.write(secrets.token_bytes(size))
        file.flush()
        os.fsync(file.fileno())


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def check_destination(folder: Path, names: Iterable[str], inputs: Collection[Path]) -> None:
    """Refuse a destination that can't be written, or whose files would replace an input."""
    nearest = _nearest(folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Can't write to {folder}: {nearest} is not a writable folder.")
    for name in names:
        target = folder / name
        for source in inputs:
            if _overlap(target.resolve(), source.resolve()):
                raise InputError(
                    f"Writing {target} would change the input {source}. Choose another folder."
                )


def _overlap(target: Path, source: Path) -> bool:
    # samefile also catches a name in another letter case, where the file system ignores case.
    same = target.exists() and source.exists() and target.samefile(source)
    return same or target.is_relative_to(source) or source.is_relative_to(target)


def publish(
    folder: Path,
    writers: Mapping[str, Writer],
    inputs: Collection[Path] = (),
    outdated: Iterable[str] = (),
) -> None:
    """Write every file out of sight, and only then give them their names, in order.

    The `outdated` files lose their names first, so that at no moment does one lie beside a newer
    report. Those that nothing replaces are kept under other names.
    """
    check_destination(folder, writers, inputs)
    with ExitStack() as cleanup:
        if not folder.exists():
            folder.mkdir(mode=0o700, parents=True)
            cleanup.callback(_remove_if_empty, folder)
        commits = {}
        for name, writer in writers.items():
            with _naming(folder / name):
                commits[name] = _stage(folder / name, writer, cleanup)
        aside = {name: _set_aside(folder / name) for name in outdated if (folder / name).exists()}
        for name, commit in commits.items():
            with _naming(folder / name):
                commit()
        for path in (aside[name] for name in aside.keys() & writers.keys()):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    """An error such as a full disk names no file, or only the hidden one."""
    try:
        yield
    except OSError as error:
        error.filename, error.filename2 = str(target), None
        raise


def _set_aside(path: Path) -> Path:
    return path.rename(path.with_name(f"superseded-{secrets.token_hex(4)}-{path.name}"))


def _stage(target: Path, writer: Writer, cleanup: ExitStack) -> Callable[[], object]:
    hidden = target.with_name(f".{target.name}.{secrets.token_hex(8)}.partial")
    if isinstance(writer, FolderWriter):
        return _stage_folder(target, hidden, writer, cleanup)

    cleanup.callback(hidden.unlink, missing_ok=True)
    nameless = _open_nameless(target.parent)
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    descriptor = os.open(hidden, flags, 0o600) if nameless is None else nameless
    file = os.fdopen(descriptor, "w+b")
    cleanup.callback(_discard, file)
    writer(file)
    file.flush()
    os.fsync(descriptor)

    def commit() -> None:
        if nameless is not None:
            # Only with a dir_fd does Python call linkat, which can follow the /proc link.
            os.link(_DESCRIPTORS / str(nameless), hidden, src_dir_fd=nameless)
        file.close()
        hidden.replace(target)

    return commit


def _discard(file: BinaryIO) -> None:
    with suppress(OSError):  # closing tries once more to write what did not fit
        file.close()


def _open_nameless(folder: Path) -> int | None:
    """A file with no name yet, so that not even a kill leaves it behind. Linux only."""
    if not _DESCRIPTORS.is_dir():
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)
    except (AttributeError, OSError):
        return None


def _stage_folder(
    target: Path, hidden: Path, writer: FolderWriter, cleanup: ExitStack
) -> Callable[[], object]:
    hidden.mkdir(mode=0o700)
    cleanup.callback(shutil.rmtree, hidden, ignore_errors=True)
    written = hidden / target.name
    writer.write(written)
    for path in (written, *written.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)

    def commit() -> None:
        if target.exists():
            target.rename(hidden / "replaced")
        written.rename(target)

    return commit


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
