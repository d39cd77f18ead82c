"""The manifest's `on` hooks. One that fails is reported, and harms nothing."""

import asyncio

from mdagent.domain.call_context import aside
from mdagent.domain.history import clip
from mdagent.domain.run import Run
from mdagent.ports.events import HookFailed

_SECONDS_AFTER_CANCEL = 0.5  # a cancelled turn must end within a second


async def fire(run: Run, event: str, **details: object) -> None:
    hooks = run.agent.hooks.get(event, ())
    for hook in hooks:
        seconds = _SECONDS_AFTER_CANCEL / len(hooks) if run.turn.cancelled else run.host.limits.hook_seconds
        payload = {"event": event, "agent": run.agent.handle.id, "sessionId": run.turn.session_id, **details}
        try:
            async with asyncio.timeout(seconds):
                output, failed = await aside(run, hook.action, f"hook {hook.id}", {**payload, "inputs": hook.inputs})
            why = clip(output.text, 500)
        except TimeoutError:
            why, failed = f"It did not finish within {seconds:g} s.", True
        if failed:
            run.emit(HookFailed(f"The {event} hook '{hook.id}' failed. {why}"))
