"""`update_plan` and `load_skill`: tools that touch nothing but the conversation."""

from collections.abc import Sequence
from functools import cache
from typing import Literal

from pydantic import BaseModel

from mdagent.domain.call_context import CallContext
from mdagent.domain.manifest.handle import Skill
from mdagent.ports.errors import ToolError
from mdagent.ports.events import PlanUpdated
from mdagent.ports.signature import function_tool
from mdagent.ports.tools import Tool, ToolContext


@cache
def plan_tool() -> Tool:
    class Step(BaseModel):
        content: str
        status: Literal["pending", "in_progress", "completed"]

    async def update_plan(entries: list[Step], context: ToolContext) -> str:
        """Show the user your plan for a task of several steps. Send the whole list each time."""
        assert isinstance(context, CallContext)
        await context.begin()
        if not context.run.parent:  # a delegate's plan must not replace its parent's
            context.run.emit(PlanUpdated(tuple(entry.model_dump() for entry in entries)))
        return "Plan updated."

    return function_tool(update_plan, kind="think", read_only=True)


def skill_tool(skills: Sequence[Skill]) -> Tool:
    by_name = {skill.name: skill for skill in skills}

    def load_skill(name: str, file: str = "") -> str:
        """Read a skill's instructions, or a file in its folder that they mention."""
        if name not in by_name:
            raise ToolError(f"There is no skill called '{name}'. The skills are: {', '.join(by_name)}.")
        return by_name[name].read(file) if file else by_name[name].body

    return function_tool(load_skill, kind="read", read_only=True)


def skill_list(skills: Sequence[Skill]) -> str:
    lines = [f"- {skill.name}: {' '.join(skill.description.split())}" for skill in skills]
    return "\n".join(["Skills. Before a task that one covers, read it with load_skill:", *lines]) if skills else ""
