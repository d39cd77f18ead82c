"""A session's log. It is only ever appended to, and all else is derived from it.

A position is an entry's index in its log. A turn is known by the position of its Prompt.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from mdagent.ports.messages import ReplyPart, UserPart
from mdagent.ports.model import NO_USAGE, Effort, ToolSpec, Usage
from mdagent.ports.tools import Output, ToolKind

Mode: TypeAlias = Literal["build", "fast", "plan", "ask"]
Ending: TypeAlias = Literal["completed", "cancelled", "max_turns", "max_tokens", "refusal", "error"]


@dataclass(frozen=True, slots=True)
class Setup:
    """What a resumed session keeps. The latest one counts."""

    cwd: str = ""
    directories: tuple[str, ...] = ()
    agent: str | None = None  # the path of its AGENT.md; None for the built-in one
    model: str = ""
    mode: Mode = "build"
    effort: Effort | None = None


@dataclass(frozen=True, slots=True)
class Prefix:
    """The start of every request from here on."""

    system: str
    tools: tuple[ToolSpec, ...]
    basis: str  # a digest of what the system prompt may not outlive: the agent, its hard rules and the workspace


@dataclass(frozen=True, slots=True)
class Prompt:
    """The user's words, and what the runtime tells the model along with them."""

    parts: tuple[UserPart, ...]
    context: str = ""  # for this turn: linked files, recalled memory
    standing: str = ""  # the date and the mode; sent only where it differs from the turn before
    instructions: str = ""  # the whole system prompt anew, if its files were edited since the last turn


@dataclass(frozen=True, slots=True)
class Reply:
    parts: tuple[ReplyPart, ...]
    model: str
    binding: str  # names the model and the prefix that its reasoning belongs to
    usage: Usage = NO_USAGE


@dataclass(frozen=True, slots=True)
class Started:
    """A call that may change things is about to run."""

    call_id: str


@dataclass(frozen=True, slots=True)
class Result:
    call_id: str
    output: Output
    is_error: bool = False
    kind: ToolKind = "other"


@dataclass(frozen=True, slots=True)
class Remark:
    """The runtime's own words to the model, within a turn."""

    text: str


@dataclass(frozen=True, slots=True)
class Ended:
    reason: Ending


@dataclass(frozen=True, slots=True)
class Summary:
    """Stands in for all that comes before `kept_from`."""

    text: str
    kept_from: int
    task: int | None = None  # the turn that it cuts, whose prompt is kept word for word
    clip: int | None = None  # to fit at all, each result before this entry is cut to so many characters
    used: int = 0  # about how many tokens are left in view


@dataclass(frozen=True, slots=True)
class Undone:
    turn: int


@dataclass(frozen=True, slots=True)
class Learned:
    """What a refusal taught about a model: a feature to leave out, or a `value`.

    That is the size of its `window` or `cap`, the checksum of an `image`, or the position of too long a `prompt`.
    """

    model: str
    feature: str
    value: int | None = None
    instead_of: int | None = None  # the window that the catalog gave; if that changes, the user knows better


@dataclass(frozen=True, slots=True)
class Allowed:
    """The user said "always"."""

    rule: str


@dataclass(frozen=True, slots=True)
class Spent:
    """Usage with no reply in this log: a summary's, or a delegate's."""

    usage: Usage


@dataclass(frozen=True, slots=True)
class Note:
    """A finished turn in short, for recall."""

    turn: int
    text: str
    embedder: str = ""
    vector: bytes = b""  # float32
    # Who made it, and where. Its session can be resumed elsewhere or as another agent, and the note must not follow.
    agent: str = ""
    cwd: str = ""


Entry: TypeAlias = (
    Setup | Prefix | Prompt | Reply | Started | Result | Remark | Ended | Summary | Undone | Learned | Allowed | Spent
    | Note
)  # fmt: skip
