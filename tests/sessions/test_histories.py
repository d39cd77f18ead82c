"""Random histories, through the real adapters to a server that refuses whatever a hosted service would."""

import asyncio
import os
import tempfile
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from mdagent.adapters.store.sqlite import SqliteStore
from mdagent.domain.transcript import Transcript
from mdagent.ports.log import Ended, Learned, Prefix, Prompt, Summary, Undone
from mdagent.ports.messages import Text
from support.model_server import MODELS, ModelServer, Say, chunk
from support.rig import Rig, asks_for_summary, image, read

WIRES = [*MODELS, "anthropic/claude-haiku-4-5", "openrouter/mistralai/devstral", "openrouter/anthropic/claude-opus-4.8"]
WINDOW = 3000

texts = st.sampled_from(["", "\n\n", "Fine.", "half \ud800 a pair", "\0", "鷺" * 300, "long " * 300])
calls = st.sampled_from(
    [
        ("change", {}),  # is given a name of its own when it is played
        ("look", {}),
        ("look", ""),
        ("look", {"text": ""}),
        ("look", {"text": "\udc80"}),
        ("look", {"text": "wide ", "times": 700}),
        ("look", {"text": "鷺", "times": 9000}),
        ("look", {"absent": 1}),
        ("look", '{"text": "cu'),
        ("look", "[1]"),
        ("fs.read", {}),
        ("", {}),
        ("x" * 70, {}),
    ]
)
thinking = st.sampled_from(["", "Hm."])
steps = st.builds(Say, texts, st.lists(calls, min_size=1, max_size=3), thinking, truncated=st.booleans())
faults = st.sampled_from(
    [
        Say(thinking="Nothing follows."),
        Say("Cut", thinking="Hm.", truncated=True),
        Say("Cut", thinking="Hm.", then="drop"),
        Say("Cut", then="close"),
        Say("Cut", error="Overloaded"),
        Say(status=529),
        Say(status=401, error="revoked"),
        Say(status=400, error="Invalid `signature` in `thinking` block"),
        Say(status=400, error="This model does not support image input"),
        Say(status=400, error="image exceeds 5 MB maximum"),
        Say(status=400, error="Your input exceeds the context window of this model."),
        Say(status=400, error="Your prompt was flagged."),
    ]
)
scripts = st.lists(steps | steps | faults | st.builds(Say, texts, thinking=thinking), max_size=5)
prompts = st.lists(
    st.sampled_from([Text(" "), Text("\ud800"), Text("more " * 200), Text("huge " * 4000), image(9), image(30)]),
    max_size=2,
)
REFUSALS = {
    "anthropic": [{"type": "message_delta", "delta": {"stop_reason": "refusal"}}, {"type": "message_stop"}],
    "openai-responses": [
        {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "content_filter"}}}
    ],
}


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.folder, self.server = asyncio.Runner(), tempfile.TemporaryDirectory(), ModelServer()
        self.rig = Rig(self.server, SqliteStore(path=f"{self.folder.name}/memory.db"))
        self.server.respond, self.server.window = self.respond, WINDOW
        self.names, self.script, self.stored, self.last = count(), [], [], None
        self.summary, self.body = Say("The gist."), "Be brief."

    def respond(self, seen):
        if asks_for_summary(seen):
            return self.summary
        say = self.script.pop(0) if self.script else Say("ok", thinking="Hm.")
        if say == "refuse":
            return Say(events=REFUSALS.get(seen.wire, [chunk("content_filter"), b"data: [DONE]\n\n"]))
        named = [(name, {"name": str(next(self.names))} if name == "change" else given) for name, given in say.calls]
        return Say(**{**vars(say), "calls": named})

    def reopen(self):
        memory = {} if self.retention is None else {"retention_turns": self.retention}
        self.runner.run(self.rig.open(self.model, body=self.body, memory=memory))

    def take_turn(self, prompt, script=(), cancel_at=None):
        async def follow():
            turn, seen = self.rig.send(*prompt), count()
            self.rig.observers[:] = [lambda *_: next(seen) == cancel_at and turn.cancel()]
            return await read(turn)

        self.script, self.server.requests = list(script), []
        events = self.runner.run(follow())
        self.check_extension(whole=events.reason != "cancelled")
        return events

    def check_extension(self, whole):
        """Unless the log gives a reason for it, no request changes what the last one said."""
        log = self.runner.run(self.rig.log())
        assert log[: len(self.stored)] == self.stored
        new, self.stored = log[len(self.stored) :], log
        rewritten = any(isinstance(one, Summary | Undone | Learned) or one == Ended("refusal") for one in new)
        moved = any(isinstance(one, Prefix) for one in new) or self.retention is not None
        if rewritten or not whole or any(map(asks_for_summary, self.server.requests)):
            self.last = None
            return
        last = None if moved else self.last
        for seen in self.server.requests:
            if last and (last.wire, last.body["model"]) == (seen.wire, seen.body["model"]):
                assert (seen.system, seen.body["tools"]) == (last.system, last.body["tools"])
                assert spoken(seen).startswith(spoken(last))
                assert seen.thoughts[: len(last.thoughts)] == last.thoughts
            last = seen
        self.last = last

    @initialize(model=st.sampled_from(WIRES), retention=st.sampled_from([None, None, 1, 2]))
    def start(self, model, retention):
        self.model, self.retention = model, retention
        self.reopen()

    @rule(prompt=prompts, script=scripts)
    def talk(self, prompt, script):
        self.take_turn([*prompt, Text("Go.")], script)

    @rule(script=scripts, at=st.integers(0, 14))
    def cancel(self, script, at):
        self.take_turn(["Go."], script, cancel_at=at)

    @rule(script=scripts, writes=st.integers(0, 8))
    def crash(self, script, writes):
        self.rig.store.writes_left = writes
        self.take_turn(["Go."], script)
        self.rig.store.writes_left, self.last = float("inf"), None
        self.reopen()

    @rule(script=st.lists(steps, max_size=2))
    def refuse(self, script):
        self.take_turn(["Go."], [*script, "refuse"])

    @rule(model=st.sampled_from(WIRES), effort=st.sampled_from([None, "off", "high"]))
    def switch(self, model, effort):
        self.model = model
        self.runner.run(self.rig.choose(model, effort=effort))

    @rule(body=st.sampled_from(["Be brief.", "Be kind."]))
    def restart(self, body):
        self.body = body
        self.reopen()

    @rule(summary=st.sampled_from([Say("The gist."), Say(""), Say("wordy " * 5000), Say(status=400, error="No.")]))
    def compact(self, summary):
        self.summary = summary
        assert self.take_turn(["/compact"]).reason == "completed"

    @rule()
    def undo(self):
        assert self.take_turn(["/undo"]).reason == "completed"

    @rule()
    def go_on(self):
        events = self.take_turn(["Are you there?"])
        assert (events.reason, events.text) == ("completed", "ok")
        assert self.server.last.user[-1].endswith("Are you there?")
        transcript = self.rig.conversation.journal.transcript
        assert transcript.story == Transcript(self.stored).story
        assert isinstance(transcript.prompt_of(transcript.index.turns[-1]), Prompt)

    @invariant()
    def nothing_is_refused_or_done_twice(self):
        assert self.server.refusals == []
        assert len(set(self.rig.changes)) == len(self.rig.changes)

    def teardown(self):
        with self.folder, self.server, self.runner:
            try:
                if self.rig.conversation:
                    self.go_on()
            finally:
                self.runner.run(self.rig.close())


def spoken(seen):
    """Some wires join the texts of one message."""
    return "".join(text or kind for kind, text in seen.items).replace("\n\n", "")


TestHistories = Histories.TestCase
TestHistories.settings = settings(
    max_examples=int(os.environ.get("MDAGENT_HISTORIES", "30")),
    stateful_step_count=20,
    suppress_health_check=list(HealthCheck),
)
