import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdagent.adapters.store import codec
from mdagent.adapters.store.codec import BadEntryError, decode, dump, encode, load
from mdagent.ports import log
from mdagent.ports.messages import Image, Reasoning, Text, ToolCall
from mdagent.ports.model import ToolSpec, Usage
from mdagent.ports.tools import Diff, Output, Seen, Splice

# What each line of format1.jsonl means. Defaults are spelled out, because a changed default changes stored sessions.
NOTHING = Usage(input=0, output=0, cache_read=0, cache_write=0, cost=None)
FORMAT_1 = [
    log.Setup(cwd="", directories=(), agent=None, model="", mode="build", effort=None),
    log.Setup("/w/\udcff", ("/lib",), "/w/AGENT.md", "anthropic/claude", "plan", "high"),
    log.Prefix("Be brief.", (ToolSpec("ls", "Lists.", {"type": "object", "properties": {"z": {}, "a": {}}}),), "b1"),
    log.Prompt((Text("é\0\ud800", native=None), Image("image/png", "AAAA")), context="", standing="", instructions=""),
    log.Prompt((), context="Recalled.", standing="Today is Monday.", instructions="Be kind."),
    log.Reply((Reasoning("hm", None), ToolCall("c1", "ls", {}, problem="", native=None)), "m", "b", NOTHING),
    log.Reply(
        (Reasoning("hm", {"signature": "x"}), Text("ok", {"id": 1}), ToolCall("c2", "ls", {"n": 2**70}, "cut", {})),
        "m",
        "b",
        Usage(9, 8, 7, 6, 0.5),
    ),
    log.Started("c1"),
    log.Result("c1", Output("done", diffs=(), splices=(), seen=()), is_error=False, kind="other"),
    log.Result(
        "c2",
        Output(
            "edited",
            (Diff("/w/a", None, "new", line=1), Diff("/w/b", "old", "new", 4)),
            (Splice("/w/a", 0, b"", 3, "d1", True), Splice("/w/b", 5, b"\0\xff", 3, "d2", created=False)),
            (Seen("/w/a", "d1", 1, 2),),
        ),
        True,
        "edit",
    ),
    log.Remark("Stop repeating."),
    log.Ended("max_turns"),
    log.Summary("So far.", 3, task=None, clip=None),
    log.Summary("So far.", 3, task=1, clip=200),
    log.Undone(3),
    log.Learned("m", "images", value=None),
    log.Learned("m", "window", 8000),
    log.Allowed("command:ls"),
    log.Spent(Usage(input=0, output=1, cache_read=0, cache_write=0, cost=None)),
    log.Note(3, "Listed.", embedder="", vector=b""),
    log.Note(3, "Listed.", "e", b"\0\0\x80?"),
]

texts = st.text(st.characters(exclude_categories=()), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def test_format_1_still_opens():
    lines = Path(__file__).with_name("format1.jsonl").read_text().splitlines()
    assert [decode(json.loads(line)) for line in lines] == FORMAT_1


def test_an_export_read_back_is_the_same():
    assert [decode(one) for one in json.loads(json.dumps([encode(entry) for entry in FORMAT_1]))] == FORMAT_1


@pytest.mark.parametrize("kind", get_args(log.Entry))
def test_every_kind_of_entry_has_a_form(kind):
    with pytest.raises(BadEntryError, match="unknown field 'surprise'"):
        decode({"is": codec._tag(kind), "surprise": 1})


def test_defaults_are_left_out():
    assert dump(log.Prompt((Text("é"),))).decode() == '{"is":"prompt","parts":[{"is":"text","text":"é"}]}'


@given(texts, st.dictionaries(texts, values, max_size=3), st.binary())
def test_any_text_json_and_bytes_come_back_exactly(text, data, raw):
    for entry in log.Reply((ToolCall(text, text, data, native=data),), text, ""), log.Note(0, text, vector=raw):
        assert repr(load(dump(entry))) == repr(entry)  # unlike ==, repr sees NaN, key order, and 1 from 1.0


def test_the_halves_of_a_split_pair_stay_apart():
    halves = chr(0xD83D) + chr(0xDE00)
    assert load(dump(log.Remark(halves))).text == halves


def test_nan_in_a_schema_survives():
    assert math.isnan(load(dump(log.Prefix("", (ToolSpec("t", "", {"n": math.nan}),), ""))).tools[0].parameters["n"])


def test_a_new_class_or_field_needs_no_change_here():
    @dataclass(frozen=True)
    class ForkedFrom:
        session: str
        labels: dict[str, str] = field(default_factory=dict)

    grown = codec._codec(log.Entry | ForkedFrom)
    assert grown.encode(ForkedFrom("s")) == {"is": "forked_from", "session": "s"}
    assert grown.decode({"is": "forked_from", "session": "s"}) == ForkedFrom("s", {})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "entry must be an object, not a list"),
        ({}, "entry.is must be one of: setup, prefix"),
        ({"is": ["remark"]}, "entry.is must be one of"),
        ({"is": "remark"}, "entry.text is missing"),
        ({"is": "remark", "txt": "a"}, "unknown field 'txt'. Did you mean 'text'"),
        ({"is": "undone", "turn": True}, "entry.turn must be a whole number, not true or false"),
        ({"is": "ended", "reason": "bored"}, "entry.reason must be one of: completed"),
        ({"is": "prompt", "parts": "hi"}, "entry.parts must be a list, not text"),
        ({"is": "prompt", "parts": [{"is": "text", "text": None}]}, "entry.parts.0.text must be text, not null"),
        ({"is": "prompt", "parts": [{"is": "reasoning", "text": ""}]}, "entry.parts.0.is must be one of: text, image"),
        ({"is": "note", "turn": 0, "text": "", "vector": "é"}, "entry.vector must be base64"),
    ],
)
def test_bad_data_is_refused_by_its_field(data, message):
    with pytest.raises(BadEntryError, match=message):
        decode(data)


@given(st.sampled_from(FORMAT_1), values, st.data())
def test_no_value_in_any_field_gives_another_kind_of_error(entry, value, choose):
    data = encode(entry)
    data[choose.draw(st.sampled_from(list(data)))] = value
    try:
        accepted = decode(data)
    except BadEntryError:
        return
    assert repr(load(dump(accepted))) == repr(accepted)


@pytest.mark.parametrize(
    "entry",
    [
        log.Spent(Usage(input=None)),
        log.Ended("bored"),
        log.Prompt((Reasoning("not the user's"),)),
        log.Reply((ToolCall("c", "t", {"set": {1}}),), "m", "b"),
    ],
)
def test_what_could_not_be_read_is_not_written(entry):
    with pytest.raises(BadEntryError):
        dump(entry)
