"""Older turns, brought back into a new prompt: from other sessions in the workspace, or from past the horizon."""

import asyncio
import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest

from mdagent.domain.history import clip
from mdagent.domain.run import Run
from mdagent.ports.events import Notice
from mdagent.ports.log import Note, Prompt, Reply
from mdagent.ports.messages import Text

NOTES = 2000  # how many of the workspace's newest turns are searched
_NOTE_SIDE = 1500  # characters of the prompt, and of the answer
_EMBED_SECONDS = 10


def recalls(run: Run) -> bool:
    memory = run.agent.handle.memory
    return memory.scope == "per-workspace" or (memory.semantic.enabled and memory.scope != "none")


async def recall(run: Run, cwd: str, query: str) -> str:
    journal, memory = run.journal, run.agent.handle.memory
    turns, retention = journal.transcript.index.turns, run.agent.retention
    # The new prompt is not logged yet, and it may push the oldest kept turn out of view.
    oldest = turns[-retention] if retention and len(turns) > retention else journal.transcript.length * (retention == 0)
    start = max(run.horizon.start, oldest)
    notes = []
    if memory.semantic.enabled:
        notes += [one for _, one in reversed(journal.transcript.story) if isinstance(one, Note) and one.turn < start]
    if memory.scope == "per-workspace" and journal.store:
        others = [
            note for session, note in await journal.store.notes(cwd, journal.agent, NOTES) if session != journal.id
        ]
        notes += [note for note in others if (note.agent, note.cwd) == (journal.agent, cwd)]
    if not notes:
        return ""
    in_view = "".join(entry.context for _, entry in journal.transcript.since(start) if isinstance(entry, Prompt))
    nearest = dict.fromkeys(note.text for note in await _ranked(run, notes, query))
    found = [text for text in list(nearest)[: memory.semantic.top_k] if text not in in_view]
    return "From earlier conversations, which may be out of date:\n\n" + "\n\n".join(found) if found else ""


async def remember(run: Run) -> None:
    transcript = run.journal.transcript
    turn = transcript.index.turns[-1]
    replies = [entry for _, entry in transcript.since(turn) if isinstance(entry, Reply)]
    asked, answered = (
        clip("\n".join(part.text for part in parts if isinstance(part, Text)), _NOTE_SIDE)
        for parts in (transcript.prompt_of(turn).parts, replies[-1].parts if replies else ())
    )
    text = f"User: {asked}\nYou: {answered}"
    embedder, vector = await _embed(run, text)
    cwd = transcript.setup.cwd if transcript.setup else ""
    await run.journal.append(Note(turn, text, embedder, vector, run.journal.agent, cwd))


async def _embed(run: Run, text: str) -> tuple[str, bytes]:
    if not (embedder := run.host.embedder):
        return "", b""
    try:
        async with asyncio.timeout(_EMBED_SECONDS):
            (vector,) = await embedder.embed([text])
    except Exception as error:  # an answer that was given must not fail for the sake of a later recall
        run.emit(Notice("recall", f"{embedder.id} failed, so recall goes by keywords. {error}".strip()))
        return "", b""
    length = math.hypot(*vector) or 1
    return embedder.id, array("f", (value / length for value in vector)).tobytes()


async def _ranked(run: Run, notes: Sequence[Note], query: str) -> list[Note]:
    """Nearest first. Notes with no comparable vector are ranked by keywords, and the two lists take turns."""
    embedder, vector = await _embed(run, clip(query, 2 * _NOTE_SIDE)) if any(n.vector for n in notes) else ("", b"")

    def rank() -> list[Note]:
        point = tuple(array("f", vector))
        embedded: list[Note] = []
        others: list[Note] = []
        for note in notes:
            comparable = vector and note.embedder == embedder and len(note.vector) == len(vector)
            (embedded if comparable else others).append(note)
        embedded.sort(key=lambda note: math.dist(point, array("f", note.vector)))
        return [note for note in chain(*zip_longest(embedded, _by_keywords(others, query))) if note]

    return await asyncio.to_thread(rank)


def _by_keywords(notes: Sequence[Note], query: str) -> list[Note]:
    """A word counts for more, the rarer it is. Among equals the order stays: newest first."""
    wanted = _words(clip(query, 2 * _NOTE_SIDE))
    shared = [wanted & _words(note.text) for note in notes]
    counts = Counter(chain(*shared))
    scores = [sum(math.log(1 + len(notes) / counts[word]) for word in words) for words in shared]
    return [note for _, note in sorted(zip(scores, notes, strict=True), key=lambda pair: -pair[0])]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{2,}", text.casefold()))
