"""The manifest's `on` hooks. One that fails is reported, and harms nothing."""

import asyncio
from copy import deepcopy

from mdagent.domain.call_context import aside
from mdagent.domain.history import clip
from mdagent.domain.run import Run
from mdagent.ports.events import HookFailed

# For each event's hooks. A cancelled turn must end within a second, and its delegates end before it does.
_SECONDS_AFTER_CANCEL, _SECONDS_FOR_A_DELEGATE = 0.5, 0.1


async def fire(run: Run, event: str, **details: object) -> None:
    hooks = run.agent.hooks.get(event, ())
    for hook in hooks:
        seconds = run.host.limits.hook_seconds
        if run.turn.cancelled:
            seconds = (_SECONDS_FOR_A_DELEGATE if run.parent else _SECONDS_AFTER_CANCEL) / len(hooks)
        about = {"event": event, "agent": run.agent.handle.id, "sessionId": run.turn.session_id}
        payload = deepcopy({**about, **details, "inputs": hook.inputs})  # a hook watches, and cannot change a call
        try:
            async with asyncio.timeout(seconds):
                # In a task of its own, where its failure cannot be taken for the turn's cancel.
                output, failed = await asyncio.create_task(aside(run, hook.action, f"hook {hook.id}", payload))
            why = clip(output.text, 500)
        except TimeoutError:
            why, failed = f"It did not finish within {seconds:g} s.", True
        if failed:
            run.emit(HookFailed(f"The {event} hook '{hook.id}' failed. {why}"))
