"""Server-sent events whose data is JSON."""

import json
from collections.abc import Iterator

from pydantic_core import from_json

from mdagent.ports.messages import Json

DONE: Json = {}  # stands for `data: [DONE]`; compare by identity


class EventParser:
    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, received: bytes) -> Iterator[Json]:
        """The events that these bytes complete. Raises ValueError for one that is not JSON."""
        lines, newline, rest = received.rpartition(b"\n")
        if not newline:
            self._unended.append(rest)
            return
        whole, self._unended = b"".join([*self._unended, lines, newline]), [rest]
        data = self._data
        for line in whole.splitlines():
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif data and not line:
                payload = b"\n".join(data)
                data.clear()
                try:
                    event = from_json(payload)
                except ValueError:
                    if not payload.strip():
                        continue
                    # The standard parser is slower, but takes the half of a surrogate pair that an event can end in.
                    event = DONE if payload.strip() == b"[DONE]" else json.loads(payload.decode(errors="replace"))
                yield event
