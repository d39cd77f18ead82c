"""Slash commands. Any other text that starts with a slash, such as a path, is a prompt."""

from collections.abc import Sequence
from functools import partial

from mdagent.domain.compaction import compact_all
from mdagent.domain.conversation import Conversation, Work
from mdagent.domain.manifest.handle import Skill
from mdagent.domain.opening import Said, checked
from mdagent.domain.run import Run
from mdagent.domain.turn import Turn
from mdagent.ports.errors import UsageError
from mdagent.ports.events import UsageUpdated
from mdagent.ports.log import Ending, Result, Started, Undone
from mdagent.ports.messages import Text, well_formed
from mdagent.ports.model import NO_USAGE, TextDelta


def available(conversation: Conversation) -> dict[str, str]:
    """Each command's name and description."""
    own = {name: description for name, (description, _) in _COMMANDS.items()}
    return own | {name: skill.description for name, skill in _skills(conversation).items() if name not in own}


def submit(conversation: Conversation, prompt: str | Sequence[Said], *, interactive: bool = False) -> Turn:
    said = checked(prompt)
    first = said[0].text.strip() if isinstance(said[0], Text) else ""
    name = first[1:200].split()[0] if first.startswith("/") and first[1:2].strip() else ""
    if name in _COMMANDS:
        work, words = _COMMANDS[name][1], first[1 + len(name) :].strip()
        if name == "compact":
            work = partial(_compact, focus=well_formed(words))
        elif words:  # "/undo only the rename" must not undo the whole turn
            raise UsageError(f"/{name} takes nothing after it. Send it alone, or ask without the slash.")
        return conversation.start(work)
    if skill := _skills(conversation).get(name):
        said.append(Text(f"Follow the skill '{skill.name}':\n\n{skill.body}"))
    return conversation.send(said, interactive=interactive)


def describe_usage(usage: UsageUpdated) -> str:
    total = usage.session
    window = f" of {usage.size:,} ({usage.used / usage.size:.0%})" if usage.size else ""
    cost = "cost unknown" if total.cost is None else f"${total.cost:.4f}"
    spent = f"{total.input:,} in ({total.cache_read:,} cached) · {total.output:,} out"
    return f"context {usage.used:,}{window} · {spent} · {cost}"


def _skills(conversation: Conversation) -> dict[str, Skill]:
    return {skill.name: skill for skill in conversation.agent.handle.skills if isinstance(skill, Skill)}


def _answer(run: Run, text: str) -> Ending:
    run.emit(TextDelta(well_formed(text)))
    return "completed"


async def _compact(run: Run, focus: str = "") -> Ending:
    if not await compact_all(run, focus):
        return _answer(run, "There is nothing to compact.")
    return _answer(run, f"Compacted to about {run.journal.transcript.used:,} tokens.")


async def _usage(run: Run) -> Ending:
    transcript = run.journal.transcript
    return _answer(run, describe_usage(UsageUpdated(transcript.used, await run.window(), NO_USAGE, transcript.usage)))


async def _undo(run: Run) -> Ending:
    transcript = run.journal.transcript
    if not transcript.index.turns:
        return _answer(run, "There is nothing to undo.")
    turn = transcript.index.turns[-1]
    entries = [entry for _, entry in transcript.since(turn)]
    splices = [splice for entry in entries if isinstance(entry, Result) for splice in entry.output.splices]
    paths = list(dict.fromkeys(splice.path for splice in splices))
    kept = await run.host.restore(splices) if splices and run.host.restore else paths
    await run.journal.append(Undone(turn))

    here = f"{transcript.setup.cwd}/" if transcript.setup and transcript.setup.cwd else ""
    lines = ["The last turn is out of the conversation."]
    lines += [f"- Put back `{path.removeprefix(here)}`" for path in paths if path not in kept]
    lines += [f"- Kept `{path.removeprefix(here)}`: it has changed since" for path in kept]
    edits = {entry.call_id for entry in entries if isinstance(entry, Result) and entry.kind == "edit"}
    if any(isinstance(entry, Started) and entry.call_id not in edits for entry in entries):
        lines.append("- What its commands and other tools did is not undone.")
    return _answer(run, "\n".join(lines))


_COMMANDS: dict[str, tuple[str, Work]] = {
    "compact": ("Replace the conversation so far with a summary", _compact),
    "undo": ("Put back the last turn's edits, and take it out of the conversation", _undo),
    "usage": ("Show the context in use, the tokens and the cost", _usage),
}
