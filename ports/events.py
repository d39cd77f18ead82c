"""The one event stream of a turn. Every entrypoint, the log output and the traces are translations of it."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from mdagent.ports.errors import MdagentError
from mdagent.ports.log import Ending
from mdagent.ports.messages import Json, UserPart
from mdagent.ports.model import Stop, TextDelta, ThoughtDelta, Usage
from mdagent.ports.tools import Diff, Output, ToolKind

Answer: TypeAlias = Literal["allow_once", "allow_always", "reject_once"]


class Call(NamedTuple):
    """A tool call as people see it."""

    id: str
    name: str
    arguments: Json
    kind: ToolKind

    @property
    def title(self) -> str:
        keys = ("command", "pattern", "glob", "path", "url", "name", "agent")
        subject = next((self.arguments[key] for key in keys if isinstance(self.arguments.get(key), str)), "")
        return f"{self.name}: {subject}" if subject else self.name


class TurnStarted(NamedTuple):
    agent: str
    prompt: tuple[UserPart, ...]


class ModelStarted(NamedTuple):
    model: str


class ModelEnded(NamedTuple):
    """With no `stop`, the call failed or was cancelled."""

    model: str
    stop: Stop | None
    usage: Usage
    error: str = ""  # its code


class ToolStarted(NamedTuple):
    call: Call
    pending: bool = False  # a Question follows
    paths: tuple[str, ...] = ()
    diffs: tuple[Diff, ...] = ()


class Question(NamedTuple):
    """The call waits for an Answer."""

    call: Call
    text: str
    always: str  # exactly what "always" would allow
    diffs: tuple[Diff, ...] = ()


class ToolAllowed(NamedTuple):
    call: Call


class ToolProgress(NamedTuple):
    call: Call
    text: str  # replaces the last


class ToolEnded(NamedTuple):
    call: Call
    output: Output
    is_error: bool


class PlanUpdated(NamedTuple):
    entries: tuple[Json, ...]  # each has a `content` and a `status`


class UsageUpdated(NamedTuple):
    used: int  # the last request's input and output
    size: int | None  # the model's window
    turn: Usage
    session: Usage


class Notice(NamedTuple):
    """With the code `retry`, the text of the current model call is void."""

    code: str
    text: str


class HookFailed(NamedTuple):
    text: str


class Failed(NamedTuple):
    error: MdagentError


class TurnEnded(NamedTuple):
    """Last, exactly once."""

    reason: Ending


Event: TypeAlias = (
    TurnStarted | ModelStarted | TextDelta | ThoughtDelta | ModelEnded | ToolStarted | Question | ToolAllowed
    | ToolProgress | ToolEnded | PlanUpdated | UsageUpdated | Notice | HookFailed | Failed | TurnEnded
)  # fmt: skip
Observer: TypeAlias = Callable[[str, Event], None]  # given the session's id
