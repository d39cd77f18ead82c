"""One call of one tool: announced, permitted, logged as started, and masked."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from mdagent.domain import permissions
from mdagent.domain.history import INTERRUPTED, NOT_STARTED, clip
from mdagent.domain.masking import masked, masked_diffs, refuse_masks
from mdagent.domain.run import Run
from mdagent.ports.errors import StoreError, ToolError
from mdagent.ports.events import Call, Notice, Question, ToolAllowed, ToolEnded, ToolProgress, ToolStarted
from mdagent.ports.log import Allowed, Started
from mdagent.ports.messages import Json, well_formed
from mdagent.ports.tools import Diff, Need, Output, Seen, Tool

RESULT_LIMIT = 200_000  # characters; the built-in tools stay well under it
_NO_SANDBOX = ("unsandboxed", "unconfined", "bare-command")  # only the sandbox can hold a command to a policy
_OFFLINE = dict.fromkeys(
    ("network", "fetch", *_NO_SANDBOX), "this agent's policy grants no network, in or out of the sandbox."
)
_READ_ONLY = dict.fromkeys(_NO_SANDBOX, "this agent's policy grants no writing, so its commands need the sandbox.")


class CallContext:
    """An `aside` is a call that the model did not make, such as a hook. It shows only if the user must be asked."""

    def __init__(self, run: Run, tool: Tool, call_id: str, name: str, arguments: Json, *, aside: bool = False) -> None:
        self.run, self._tool, self._id, self._aside = run, tool, call_id, aside
        self.call = Call(run.label + call_id, name, arguments, tool.kind)
        self._announced = self._begun = False
        self._progress = ""

    @property
    def read_only(self) -> bool:
        return self.run.mode() == "plan" or self.run.agent.read_only

    @property
    def offline(self) -> bool:
        return self.run.agent.offline

    def seen(self, path: str) -> Sequence[Seen]:
        return self.run.journal.transcript.index.seen.get(path, ())

    def progress(self, text: str) -> None:
        self._progress = masked(text, self._tool.secrets(), unfinished=True)
        if self._announced:
            self.run.emit(ToolProgress(self.call, self._progress))

    async def begin(self, *needs: Need, paths: Sequence[str] = (), diffs: Sequence[Diff] = ()) -> None:
        shown = tuple(map(well_formed, paths)), masked_diffs(diffs, self._tool.secrets()) if diffs else ()
        if self._unagreed(needs):
            self._announce(ToolStarted(self.call, True, *shown))
            await self._ask(needs, shown[1])
            self.run.emit(ToolAllowed(self.call))
        elif not self._aside:
            self._announce(ToolStarted(self.call, False, *shown))
        if not (self._begun or self._tool.read_only or self._aside):
            await self.run.journal.append(Started(self._id))
        self._begun = True

    async def execute(self, arguments: Json) -> tuple[Output, bool]:
        """The output, and whether it is an error. A failed tool is a result like any other."""
        tool = self._tool
        try:
            if not (tool.read_only or self._aside):
                refuse_masks(arguments)
                tool.secrets()  # learn them while their files are still where they were
            if not tool.begins:
                await self.begin(*(() if tool.read_only else (Need("effect", tool.spec.name),)))
            output, is_error = await tool.run(arguments, self), False
        except StoreError:
            raise
        except Exception as error:
            if self.run.turn.cancelled and (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            output, is_error = Output(text), True
        secrets = tool.secrets()
        text = clip(masked(output.text, secrets), RESULT_LIMIT)
        return replace(output, text=text, diffs=masked_diffs(output.diffs, secrets)), is_error

    def interruption(self) -> Output:
        if not self._begun:
            return Output(NOT_STARTED)
        text = "Interrupted before it finished." if self._tool.read_only else INTERRUPTED
        return Output(f"{text} Its output so far:\n{self._progress}" if self._progress else text)

    def end(self, output: Output, is_error: bool) -> None:
        if not self._aside:
            self._announce(ToolStarted(self.call))
        if self._announced:
            self.run.emit(ToolEnded(self.call, output, is_error))

    def _announce(self, started: ToolStarted) -> None:
        if not self._announced:
            self._announced = True
            self.run.emit(started)

    def _unagreed(self, needs: Sequence[Need]) -> list[Need]:
        run = self.run
        barred = {
            **run.host.barred,
            **(_OFFLINE if self.offline else {}),
            **(_READ_ONLY if run.agent.read_only else {}),
        }
        return permissions.to_ask(needs, run.mode(), run.host.allowed | run.root.journal.transcript.allowed, barred)

    async def _ask(self, needs: Sequence[Need], diffs: tuple[Diff, ...]) -> None:
        turn = self.run.turn
        async with turn.asking:
            if not (unagreed := self._unagreed(needs)):
                return
            rules = [rule for need in unagreed for rule in permissions.rules_of(need)]
            if not turn.interactive:
                advice = f"Nobody could be asked about {self.call.name}. To agree in advance: "
                self.run.emit(Notice("denied", well_formed(advice + permissions.flags_for(rules))))
                raise ToolError(
                    f"Denied: this needs the user's permission ({', '.join(rules)}), and nobody can be asked."
                )
            text = well_formed(permissions.question_for(unagreed))
            answer = await turn.ask(Question(self.call, text, well_formed(", ".join(rules)), diffs))
            if answer == "reject_once":
                raise ToolError("Denied by the user, and not run. Do not try another way round; ask what they want.")
            if answer == "allow_always" or all(need.kind == "fetch" for need in unagreed):  # once for each host
                await self.run.root.journal.append(*map(Allowed, rules))
        self._unagreed(needs)  # the mode may have changed during the wait


async def aside(run: Run, tool: Tool, name: str, arguments: Json) -> tuple[Output, bool]:
    from uuid import uuid4

    context = CallContext(run, tool, uuid4().hex, name, arguments, aside=True)
    try:
        outcome = await context.execute(arguments)
    except BaseException:
        context.end(context.interruption(), is_error=True)
        raise
    context.end(*outcome)
    return outcome
