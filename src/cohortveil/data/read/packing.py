"""The bytes of a file, which may be gzipped or in a zip. Nothing is unpacked to disk."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from cohortveil.data.read.limits import ALWAYS_UNPACKED, HIGHEST_PACKING_RATIO, LARGEST_UNPACKED
from cohortveil.errors import InputError, suggestion


def check_unpacked_size(unpacked: int, packed: int, origin: str) -> None:
    if unpacked > min(LARGEST_UNPACKED, max(ALWAYS_UNPACKED, HIGHEST_PACKING_RATIO * packed)):
        raise InputError(
            f"{origin} unpacks to more than the limit: {HIGHEST_PACKING_RATIO} times its own size, "
            f"and {LARGEST_UNPACKED // 10**9} GB at most. Unpack it yourself, or use Parquet."
        )


class _BoundedGzip(gzip.GzipFile):
    """A gzip file doesn't state its true size, so the limit is checked as it is read."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(1 << 24), b""))
        return self._checked(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, data: bytes) -> bytes:
        packed: Any = self.fileobj
        check_unpacked_size(self.tell(), packed.tell(), Path(self.name).name)
        return data


def _chosen_member(archive: zipfile.ZipFile, member: str | None, origin: str) -> zipfile.ZipInfo:
    files = {
        info.filename: info
        for info in archive.infolist()
        if not info.is_dir() and not PurePosixPath(info.filename).name.startswith(".")
    }
    if member in files:
        return files[member]
    if member is not None:
        raise InputError(f"{origin} has no member '{member}'.{suggestion(member, files)}")
    by_size = sorted(files.values(), key=lambda info: info.file_size, reverse=True)
    # Beside a table, an archive often holds a much smaller code book or licence.
    if by_size and by_size[0].file_size >= 100 * sum(info.file_size for info in by_size[1:]):
        return by_size[0]
    # Many files may be one for each patient, and named for them.
    names = f": {', '.join(files)}" if len(files) <= 10 else "."
    raise InputError(f"{origin} holds {len(files)} files. Set `member` to one of them{names}")


@contextmanager
def unpacked(path: Path, member: str | None) -> Iterator[tuple[IO[bytes], str]]:
    """A stream of the table's bytes, and the name whose ending tells its format."""
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                info = _chosen_member(archive, member, path.name)
                check_unpacked_size(info.file_size, info.compress_size, path.name)
                if info.flag_bits & 1:
                    raise InputError(f"{path.name} is encrypted. Unpack it first.")
                with archive.open(info) as stream:
                    yield stream, PurePosixPath(info.filename).name
        elif path.suffix.lower() == ".gz":
            with _BoundedGzip(path) as gzipped:
                yield cast(IO[bytes], gzipped), path.stem
        else:
            with path.open("rb") as stream:
                yield stream, path.name
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError):
        raise InputError(f"{path.name} can't be unpacked. It may be cut short.") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
