"""A file as the user sees it: the editor's buffer where there is one, else the disk."""

from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import Path

from mdagent.adapters.tools import disk
from mdagent.adapters.tools.editing import rewrite
from mdagent.adapters.tools.paths import Place
from mdagent.adapters.tools.text import digest, is_binary, plain
from mdagent.ports.errors import ToolError
from mdagent.ports.messages import well_formed
from mdagent.ports.tools import Buffers


@dataclass(frozen=True, slots=True)
class Version:
    data: bytes | None  # None if there is no such file
    saved: bytes | None  # what the disk holds
    buffer: bytes | None = None  # what the editor gave
    diverged: bool = False  # the editor holds unsaved changes to an older version than the disk's


@dataclass(frozen=True, slots=True)
class _Sighting:
    """Digests of the disk and the buffer, from when the buffer was last seen to change."""

    saved: str | None
    buffer: str


class Documents:
    def __init__(self, buffers: Buffers | None) -> None:
        self._buffers = buffers
        self._sightings: dict[Path, _Sighting] = {}

    async def load(self, place: Place) -> Version:
        saved = await disk.read(place.real)
        if not (self._buffers and self._buffers.can_read and _is_text(saved or b"")):
            return Version(saved, saved)
        try:
            buffer = well_formed(await self._buffers.read(place.absolute)).encode()
        except OSError:
            return Version(saved, saved)
        return await disk.sized(len(buffer) + len(saved or b""), lambda: self._reconcile(place.real, saved, buffer))

    async def save(self, place: Place, old: Version, data: bytes) -> None:
        disk.check_writable(place.real)
        if not (self._buffers and self._buffers.can_write and _suits_editor(old, data)):
            await disk.write(place.real, data)
            return
        place.real.parent.mkdir(parents=True, exist_ok=True)
        try:
            await self._buffers.write(place.absolute, data.decode())
        except OSError as error:
            raise ToolError(f"The editor refused to write {place.name}: {error}. Ask the user how to go on.") from None
        self._sightings[place.real] = _sight(await disk.read(place.real), data)

    def _reconcile(self, path: Path, saved: bytes | None, buffer: bytes) -> Version:
        now, last = _sight(saved, buffer), self._sightings.get(path)
        if last and now.saved != now.buffer == last.buffer and now.saved != last.saved:
            return Version(saved, saved, buffer, diverged=last.saved != last.buffer)
        self._sightings[path] = now
        # Some editors answer for a missing file with no text.
        if now.saved == now.buffer or (saved is None and not buffer):
            return Version(saved, saved, buffer)
        return Version(rewrite(saved, buffer).after, saved, buffer)


def _sight(saved: bytes | None, buffer: bytes) -> _Sighting:
    return _Sighting(None if saved is None else _gist(saved), _gist(buffer))


def _gist(data: bytes) -> str:
    """Editors hide a BOM and line ends."""
    return digest(plain(data))


def _is_text(data: bytes) -> bool:
    return not is_binary(data) and data.decode(errors="replace").encode() == data


def _suits_editor(old: Version, data: bytes) -> bool:
    """Whether writing through the editor keeps every byte of the file, and all that the user has typed."""
    if old.diverged or not _is_text(data) or not _is_text(old.saved or b""):
        return False
    editor_is_exact = old.buffer is not None and old.buffer == old.data
    has_one_ending = data.count(b"\r\n") in (0, data.count(b"\n"))
    return editor_is_exact or (has_one_ending and not data.startswith(BOM_UTF8))
