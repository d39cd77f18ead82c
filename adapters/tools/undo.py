"""Putting a turn's edits back."""

from collections.abc import Sequence
from pathlib import Path

from mdagent.adapters.tools import disk
from mdagent.adapters.tools.documents import Documents
from mdagent.adapters.tools.paths import Guard
from mdagent.adapters.tools.text import digest, plain
from mdagent.ports.errors import ToolError
from mdagent.ports.tools import Buffers, Restore, Splice


def restorer(roots: Sequence[Path], buffers: Buffers | None = None, *, private: Sequence[Path] = ()) -> Restore:
    async def restore(splices: Sequence[Splice]) -> list[str]:
        guard, documents = Guard(roots, private=private), Documents(buffers)
        by_path: dict[str, list[Splice]] = {}
        for splice in splices:
            by_path.setdefault(splice.path, []).append(splice)
        kept = []
        for path, its_splices in by_path.items():
            try:
                await _put_back(guard, documents, path, its_splices)
            except (ToolError, OSError):
                kept.append(path)
        return kept

    return restore


async def _put_back(guard: Guard, documents: Documents, path: str, splices: Sequence[Splice]) -> None:
    place = guard.admit(path, write=True)
    if str(place.real) != path:
        raise ToolError("The file has become a link.")
    version = await documents.load(place)
    if version.data is None and splices[0].created:
        return
    size = len(version.data or b"") * len(splices)
    try:
        original = await disk.sized(size, lambda: _reverted(version.data, splices))
    except ToolError:
        # The edits may have gone to the disk, and the editor not have caught up.
        original = await disk.sized(size, lambda: _reverted(version.saved, splices))
        if plain(original or b"") != plain(version.buffer or b""):
            raise
    guard.confirm(path, place, write=True)
    if original is None:
        place.real.unlink(missing_ok=True)
    else:
        await documents.save(place, version, original)


def _reverted(data: bytes | None, splices: Sequence[Splice]) -> bytes | None:
    for splice in reversed(splices):
        if data is None or digest(data) != splice.digest:
            raise ToolError("The file has changed since.")
        data = None if splice.created else data[: splice.offset] + splice.removed + data[splice.offset + splice.added :]
    return data
