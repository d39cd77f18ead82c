"""One model call, seen through its faults. This is the only place that retries."""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from mdagent.domain import tokens
from mdagent.domain.history import History, checksum
from mdagent.domain.run import Run
from mdagent.ports.errors import (
    ContextOverflowError,
    FeatureRefusedError,
    MdagentError,
    MissingKeyError,
    ModelError,
    OutputCapError,
    TransientError,
)
from mdagent.ports.events import ModelEnded, ModelStarted, Notice
from mdagent.ports.log import Learned
from mdagent.ports.messages import Image, Message, Text, UserMessage, well_formed
from mdagent.ports.model import IMAGE_FAULTS, NO_USAGE, Completion, Request, TextDelta, ThoughtDelta, Usage

FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0
LONGEST_RETRY_AFTER = 300.0  # past this, the user would rather be told


class ModelCall:
    """`history` is asked again for each attempt, since a refusal or a fallback changes what may be sent."""

    def __init__(self, run: Run, history: Callable[[str], History], *, shown: bool = True) -> None:
        self._run, self._history = run, history
        self._shown = shown and not run.parent
        self.binding = ""
        self.said: list[str] = []  # by the attempt under way

    async def complete(self) -> Completion:
        run, failures = self._run, 0
        tried: set[Learned] = set()
        while True:
            history = self._history(run.model.id)
            try:
                return await self._attempt(history)
            except (ModelError, MissingKeyError) as error:
                said, self.said = self.said, []
                lessons, change = _lessons_of(error, run.model.id, history.messages)
                if said and (lessons or isinstance(error, ContextOverflowError)):
                    self._tell("retry", str(error))
                if isinstance(error, ContextOverflowError):
                    raise
                failures += isinstance(error, TransientError)
                if isinstance(error, TransientError) and (wait := self._wait_after(error, failures)) is not None:
                    self._tell("retry", f"{error} Trying again in {wait:.1f} s.")
                    await asyncio.sleep(wait)
                elif not tried.issuperset(lessons):
                    tried.update(lessons)
                    await run.journal.append(*lessons)
                    run.emit(Notice("setting_dropped", f"Asking {run.model.id} again, {change}. {error}"))
                elif len(run.models) == 1:
                    raise
                else:
                    failed, failures = run.models.pop(0), 0
                    self._tell("retry", f"{failed.id} failed: {error}")
                    run.emit(Notice("fallback", f"Using {run.model.id} for the rest of this turn."))

    async def _attempt(self, history: History) -> Completion:
        run, model = self._run, self._run.model
        self.binding, self.said = history.binding, []
        ended = ModelEnded(model.id, None, NO_USAGE, "cancelled")
        run.emit(ModelStarted(model.id))
        try:
            completion = await self._stream(self._request(history))
            if completion.usage.cost is None and run.host.catalog:
                cost = await run.host.catalog.cost(model.id, self._billed(history, completion))
                completion = replace(completion, usage=replace(completion.usage, cost=cost))
            ended = ModelEnded(model.id, completion.stop, completion.usage)
            return completion
        except Exception as error:
            ended = ended._replace(error=error.code if isinstance(error, MdagentError) else "internal_error")
            raise
        finally:
            run.emit(ended)

    def _billed(self, history: History, completion: Completion) -> Usage:
        """A server that sends no counts must not slip under a cost limit."""
        if completion.usage.input or self._run.host.limits.max_cost is None:
            return completion.usage
        tools = self._run.journal.transcript.prefix.tools
        return Usage(tokens.of_history(history, tools), tokens.of_parts(completion.parts))

    async def _stream(self, request: Request) -> Completion:
        completion = None
        async with aclosing(self._run.model.stream(request)) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, Completion):
                    completion = chunk
                else:
                    self._show(chunk)
        if completion is None:
            raise TransientError("The model's reply ended before it was complete.")
        if not self.said:  # a host's own model need not stream
            self._show(TextDelta("".join(part.text for part in completion.parts if isinstance(part, Text))))
        return completion

    def _show(self, delta: TextDelta | ThoughtDelta) -> None:
        if self._shown and delta.text:
            delta = delta if delta.text.isascii() else type(delta)(well_formed(delta.text))
            if isinstance(delta, TextDelta):
                self.said.append(delta.text)
            self._run.emit(delta)

    def _request(self, history: History) -> Request:
        run, transcript = self._run, self._run.journal.transcript
        lessons, tuning = transcript.lessons(run.model.id), run.agent.handle.model
        without = lessons.without
        effort = run.effort or ("off" if run.mode() == "fast" else None)
        max_tokens = None if "max_tokens" in without else tuning.max_tokens
        return Request(
            history.system,
            history.messages,
            transcript.prefix.tools,
            effort=None if "effort" in without else effort,
            temperature=None if "temperature" in without else tuning.temperature,
            top_p=None if "top_p" in without else tuning.top_p,
            max_tokens=min(filter(None, (max_tokens, lessons.cap)), default=None),
            cache_key=run.journal.id[-64:],
            without=without,
        )

    def _wait_after(self, error: TransientError, failures: int) -> float | None:
        if failures >= self._run.host.limits.attempts or (error.retry_after or 0) > LONGEST_RETRY_AFTER:
            return None
        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2.0 ** (failures - 1)) * random.uniform(0.5, 1)
        return max(backoff, error.retry_after or 0)

    def _tell(self, code: str, text: str) -> None:
        # `retry` voids the text of the call under way, and a call that is not shown has none.
        self._run.emit(Notice(code if self._shown else "waiting", text))


def _lessons_of(error: MdagentError, model: str, messages: Sequence[Message]) -> tuple[list[Learned], str]:
    """What to change for the request to be taken, if anything; and that in words."""
    match error:
        case FeatureRefusedError() if error.feature in IMAGE_FAULTS:
            images = _suspects(error.feature, messages)
            change = "without 1 image" if len(images) == 1 else f"without {len(images)} images"
            return [Learned(model, "image", checksum(image)) for image in images], change
        case FeatureRefusedError():
            return [Learned(model, error.feature)], error.change
        case OutputCapError():
            return [Learned(model, "cap", error.cap)], f"with at most {error.cap} output tokens"
    return [], ""


def _suspects(fault: str, messages: Sequence[Message]) -> list[Image]:
    """The fewest images that could be at fault. Those that have had an answer were good enough then."""
    images = _images(messages)
    if fault == "many_images":
        return images[: (len(images) + 1) // 2]
    if fault != "large_image":
        images = _images(messages[-1:]) or images
    return images if fault == "images" else sorted(images, key=lambda image: len(image.data))[-1:]


def _images(messages: Sequence[Message]) -> list[Image]:
    said = (message for message in messages if isinstance(message, UserMessage))
    return [part for message in said for part in message.parts if isinstance(part, Image)]
