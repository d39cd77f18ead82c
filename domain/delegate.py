"""`delegate`: another agent does a task in its own context, within its parent's rights and limits."""

from collections.abc import Mapping
from dataclasses import replace

from mdagent.domain.call_context import CallContext
from mdagent.domain.hooks import fire
from mdagent.domain.journal import Journal
from mdagent.domain.loop import take_turn
from mdagent.domain.opening import opening
from mdagent.domain.permissions import starting_mode
from mdagent.domain.run import Definition, Run
from mdagent.ports.errors import ModelError, ToolError, UsageError
from mdagent.ports.log import Mode, Reply, Setup
from mdagent.ports.messages import Text
from mdagent.ports.signature import function_tool
from mdagent.ports.tools import Tool, ToolContext


def delegate_tool(delegates: Mapping[str, Definition]) -> Tool:
    async def delegate(agent: str, task: str, context: ToolContext) -> str:
        assert isinstance(context, CallContext)
        if agent not in delegates:
            raise ToolError(f"There is no agent called '{agent}'. The agents are: {', '.join(delegates)}.")
        if not task.strip():
            raise ToolError("The task is empty. Say all that the agent needs to know.")
        await context.begin()
        try:
            return await _run(delegates[agent], task, context)
        except (ModelError, UsageError) as error:
            raise ToolError(f"{agent} failed: {error}") from error

    tool = function_tool(delegate)
    roster = "".join(f"\n- {name}: {' '.join(one.handle.description.split())}" for name, one in delegates.items())
    description = f"Give a task to another agent and get its answer. It sees nothing but the task. The agents:{roster}"
    return replace(tool, spec=replace(tool.spec, description=description))


async def _run(agent: Definition, task: str, context: CallContext) -> str:
    parent, label = context.run, f"{context.call.id}."

    def mode() -> Mode:
        asks = parent.mode() != "plan" and starting_mode(agent.handle.autonomy) == "ask"
        return "ask" if asks else parent.mode()

    journal = Journal(f"{parent.root.journal.id}.{context.call.id}", agent.handle.id, None)
    run = Run(agent, parent.host, journal, parent.turn, mode=mode, effort=parent.effort, parent=parent, label=label)
    setup = parent.root.journal.transcript.setup or Setup()
    entries = await opening(run, setup, [Text(task)])
    try:
        reason = await take_turn(run, *entries)
    finally:
        await fire(run, "conversation-end")
    replies = [entry for _, entry in journal.transcript.story if isinstance(entry, Reply)]
    answer = "".join(part.text for reply in replies[-1:] for part in reply.parts if isinstance(part, Text))
    if reason != "completed":
        raise ToolError(f"{agent.handle.name} did not finish ({reason}). Its last words: {answer or 'none'}")
    return answer
