"""What a turn works with: the agent, its surroundings, and the state of the turn itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mdagent.domain.history import Horizon, horizon_of
from mdagent.domain.journal import Journal
from mdagent.domain.manifest.handle import AgentHandle
from mdagent.domain.turn import Turn
from mdagent.ports.events import Event, Observer
from mdagent.ports.log import Entry, Mode, Spent
from mdagent.ports.messages import Json
from mdagent.ports.model import NO_USAGE, Catalog, Effort, Embedder, Model, Usage
from mdagent.ports.tools import Restore, Tool


class Hook(NamedTuple):
    id: str
    action: Tool  # its arguments are the event
    inputs: Json


class Definition(NamedTuple):
    """An agent with its refs resolved."""

    handle: AgentHandle
    instructions: str
    model: Model
    tools: Mapping[str, Tool]
    hooks: Mapping[str, Sequence[Hook]]
    skill_list: str
    offline: bool  # its policy, or its parent's, grants no network
    read_only: bool  # or no writing, which holds for its commands too

    @property
    def retention(self) -> int | None:
        return 0 if self.handle.memory.scope == "none" else self.handle.memory.retention_turns


class Limits(NamedTuple):
    """For one turn, its delegates included."""

    max_steps: int = 200
    max_cost: float | None = None
    attempts: int = 6  # at one model call
    hook_seconds: float = 30


class Host(NamedTuple):
    """What the program around an agent gives it."""

    limits: Limits = Limits()
    catalog: Catalog | None = None
    fallbacks: Sequence[Model] = ()
    embedder: Embedder | None = None
    restore: Restore | None = None
    observers: Sequence[Observer] = ()
    briefing: str = ""  # follows the instructions: the workspace and its own rules
    allowed: frozenset[str] = frozenset()  # rules agreed in advance
    barred: Mapping[str, str] = {}  # kinds of need that are always refused, and why


class Run:
    """One agent's work in one turn. A delegate has its own, under its parent's."""

    def __init__(
        self,
        agent: Definition,
        host: Host,
        journal: Journal,
        turn: Turn,
        *,
        mode: Callable[[], Mode],
        effort: Effort | None,
        parent: "Run | None" = None,
        label: str = "",
    ) -> None:
        self.agent, self.host, self.journal, self.turn = agent, host, journal, turn
        self.mode = mode  # the user can change it while the turn runs
        self.effort = effort
        self.label = label  # starts the ids of a delegate's calls
        self.parent = parent
        self.models = [agent.model, *(model for model in host.fallbacks if model.id != agent.model.id)]
        self.steps = 0
        self.usage = NO_USAGE

    @property
    def root(self) -> "Run":
        return self.parent.root if self.parent else self

    @property
    def model(self) -> Model:
        return self.models[0]

    @property
    def horizon(self) -> Horizon:
        return horizon_of(self.journal.transcript, self.agent.retention)

    def emit(self, event: Event) -> None:
        self.turn.emit(event)

    async def spend(self, usage: Usage, *entries: Entry) -> None:
        """Commit the entries that hold this usage, and count it against the turn and the session."""
        self.root.usage += usage
        await self.journal.append(*entries)
        if self.parent:
            await self.root.journal.append(Spent(usage))

    async def window(self) -> int | None:
        lessons, listed = self.journal.transcript.lessons(self.model.id), await self.listed_window()
        return lessons.window if lessons.window and lessons.listed_window == listed else listed

    async def listed_window(self) -> int | None:
        return await self.host.catalog.window(self.model.id) if self.host.catalog else None
