"""The calls of one reply. Reads run side by side, all else in the model's order, and each gets one result."""

import asyncio
from collections.abc import Sequence
from itertools import groupby

from mdagent.domain.call_context import CallContext
from mdagent.domain.hooks import fire
from mdagent.domain.run import Run
from mdagent.ports.errors import ToolError
from mdagent.ports.log import Result
from mdagent.ports.messages import Json, ToolCall
from mdagent.ports.model import ToolSpec
from mdagent.ports.tools import Output, Tool, ToolContext


async def run_calls(run: Run, calls: Sequence[ToolCall]) -> list[Result]:
    tools = {call.id: _tool_for(run, call) for call in calls}
    contexts = {call.id: CallContext(run, tools[call.id], call.id, call.name, call.arguments) for call in calls}
    results: dict[str, Result] = {}

    async def record(outcomes: dict[str, tuple[Output, bool]]) -> None:
        new = [Result(call_id, *outcome, tools[call_id].kind) for call_id, outcome in outcomes.items()]
        results.update((result.call_id, result) for result in new)
        try:
            await run.journal.append(*new)
        finally:
            for result in new:
                contexts[result.call_id].end(result.output, result.is_error)
        if run.parent and (splices := tuple(splice for result in new for splice in result.output.splices)):
            await run.root.journal.append(Result("", Output("", splices=splices)))  # for the parent's undo

    async def run_one(call: ToolCall) -> None:
        about = {"toolCallId": run.label + call.id, "toolName": call.name, "arguments": call.arguments}
        await fire(run, "tool-call", **about)
        run.turn.check()
        output, is_error = await contexts[call.id].execute(call.arguments)
        await record({call.id: (output, is_error)})
        run.turn.check()
        await fire(run, "tool-error" if is_error else "tool-result", **about, result=output.text)

    try:
        for together, group in groupby(calls, key=lambda call: tools[call.id].read_only):
            batch = list(group)
            if together and len(batch) > 1:
                for failure in filter(None, await asyncio.gather(*map(run_one, batch), return_exceptions=True)):
                    raise failure
            else:
                for call in batch:
                    await run_one(call)
    finally:
        if unfinished := [call.id for call in calls if call.id not in results]:
            await record({call_id: (contexts[call_id].interruption(), True) for call_id in unfinished})
    return [results[call.id] for call in calls]


def _tool_for(run: Run, call: ToolCall) -> Tool:
    """The tool that was called, or a stand-in that says why the call cannot run."""
    tool = run.agent.tools.get(call.name)
    if tool and not call.problem:
        return tool
    available = f"The tools are: {', '.join(run.agent.tools)}." if run.agent.tools else "There are no tools."
    why = f"Not run. {call.problem}" if tool else f"There is no tool called '{call.name}'. {available}"

    async def refuse(arguments: Json, context: ToolContext) -> Output:
        raise ToolError(why)

    return Tool(ToolSpec(call.name, "", {}), refuse, tool.kind if tool else "other", read_only=True)
