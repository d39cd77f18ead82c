import pytest

from mdagent.adapters.models.registry import Models
from mdagent.adapters.models.script import ScriptedModel
from mdagent.ports.errors import ModelError, UsageError
from mdagent.ports.messages import Reasoning, Text, ToolCall
from mdagent.ports.model import Completion, TextDelta, ThoughtDelta
from support.wires import answered, ask, chunks, request, user


def load(path):
    return Models({}).resolve(f"script/{path}", scripts=True)


async def test_replies_play_in_order_until_they_run_out():
    model = ScriptedModel([{"thinking": "Hm.", "text": "So.", "calls": [{"name": "f", "arguments": {"a": 1}}]}, "End."])
    parts = (Reasoning("Hm."), Text("So."), ToolCall("", "f", {"a": 1}))
    assert await chunks(model) == [ThoughtDelta("Hm."), TextDelta("So."), Completion(parts)]
    assert (await ask(model)).parts == (Text("End."),)
    assert model.requests == [request(), request()]
    with pytest.raises(ModelError, match="no reply 3"):
        await ask(model)


async def test_each_conversation_has_its_own_place_in_a_file(tmp_path):
    (path := tmp_path / "play.yaml").write_text("[One, Two, Three]")
    model = load(path)
    said = [(await ask(model, cache_key=key)).parts[0].text for key in "aba"]
    assert said == ["One", "One", "Two"]
    resumed = await ask(load(path), user("hi"), *answered([Text("One")]), user("more"), cache_key="a")
    assert resumed.parts == (Text("Two"),)


def test_a_scripts_id_holds_from_any_directory(tmp_path, monkeypatch):
    (tmp_path / "play.yaml").write_text("[One]")
    monkeypatch.chdir(tmp_path)
    assert load("play.yaml").id == f"script/{tmp_path}/play.yaml"


def test_a_script_must_be_allowed(tmp_path):
    with pytest.raises(UsageError, match="only a flag"):
        Models({}).resolve(f"script/{tmp_path}/play.yaml")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "No such file"),
        ("- [", "not valid YAML"),
        ("text: hi", "must be a list"),
        ("- yes", "reply 1 must be a mapping"),
        ("- a\n- txt: b", "reply 2 has the unknown key 'txt'.*Did you mean 'text'"),
        ("- calls: f", "'calls' must be a list"),
        ("- calls: [{}]", "call 1 needs a name"),
        ("- calls: [{name: f, arguments: {day: 2030-01-01}}]", "not JSON"),
    ],
)
def test_a_bad_script_names_the_file_and_the_place(tmp_path, source, words):
    path = tmp_path / "play.yaml"
    if source:
        path.write_text(source)
    with pytest.raises(UsageError, match=rf"play\.yaml.*{words}"):
        load(path)
