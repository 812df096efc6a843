"""`tfbridge cache`."""

from dataclasses import dataclass
from pathlib import Path

from .. import api, verdicts
from ..compile import cache
from ..diagnostics.printing import Printable, Table, counted


@dataclass(frozen=True)
class Cache:
    holds: str
    folder: str
    entries: int
    bytes: int


@dataclass(frozen=True, repr=False)
class Caches(Printable):
    caches: list[Cache]
    cleared: bool

    def headline(self) -> str:
        files, size = sum(each.entries for each in self.caches), sum(each.bytes for each in self.caches)
        return f"{'Removed' if self.cleared else 'The cache has'} {counted(files, 'file')}, of {size:,} bytes in all."

    def tables(self) -> list[Table]:
        rows: list[list[object]] = [[each.holds, each.folder, each.entries, f"{each.bytes:,}"] for each in self.caches]
        return [Table("Folders", ["holds", "folder", "files", "bytes"], rows)]


def survey(clear: bool) -> Caches:
    """Only the bridge's own files are counted or removed."""
    found = [_cache("verdicts of races", verdicts.folder(), verdicts.files(), clear)]
    if folder := api.effective_settings().cache_dir:
        found.append(_cache("compilations, with weights", folder, cache.entries(folder), clear))
    return Caches(found, clear)


def _cache(holds: str, folder: Path, files: list[Path], clear: bool) -> Cache:
    size = sum(each.stat().st_size for each in files)
    for each in files if clear else ():
        each.unlink(missing_ok=True)
    return Cache(holds, str(folder), len(files), size)
