import subprocess
import sys

import pytest
from pydantic import ValidationError

from mdagent.domain.manifest.compose import compose_instructions
from mdagent.domain.manifest.define import agent_from_manifest, define_agent, parse_agent_manifest
from mdagent.domain.manifest.handle import McpRef, Skill
from mdagent.domain.manifest.support import ensure_startable, unsupported
from mdagent.ports.errors import ManifestError, ToolError

BASE = {"id": "@me/sam", "description": " Says hi. ", "model": "a/b"}


def agent(**fields):
    return define_agent(**BASE | fields)


def test_a_handle_is_frozen_all_the_way_down():
    metadata = {"a": {"b": [1]}}
    handle = agent(metadata=metadata, traits={"wit": 1}, on={"turn-end": "x"}, tools=[{"inline": {"id": "t"}}])
    metadata["a"]["b"].append(2)
    assert (handle.name, handle.source, handle.metadata["a"]["b"]) == ("sam", None, (1,))
    for mapping in (handle.metadata["a"], handle.traits, handle.on, handle.tools[0].inline):
        with pytest.raises(TypeError):
            mapping["new"] = 1
    with pytest.raises(ValidationError):
        handle.memory.scope = "none"


def test_a_ref_is_known_by_its_string_ref_file_or_inline_id():
    tools = ["a", {"ref": "b", "file": "x"}, {"file": "c"}, {"inline": {"id": "d"}}, {"kind": "mcp", "server": "e"}]
    assert [tool.id for tool in agent(tools=tools).tools] == ["a", "b", "c", "d", "mcp:e"]


def test_an_empty_allow_list_allows_nothing():
    absent, empty = agent(tools=[McpRef(server="a"), {"kind": "mcp", "server": "a", "allow": None}]).tools
    assert (absent.allow, empty.allow) == (None, ())


@pytest.mark.parametrize(
    "model",
    [
        {"ref": "or/z/glm", "temperature": 0.5},
        {"inline": {"provider": "or", "name": "z/glm", "temperature": 0.5}},
        {"inline": {"id": "or/z/glm", "temperature": 1}, "temperature": 0.5},
    ],
)
def test_each_form_of_a_model_reads_the_same(model):
    read = agent(model=model).model
    assert (read.id, read.temperature, read.unknown) == ("or/z/glm", 0.5, ())


def test_hook_aliases_join_their_standard_events():
    on = agent(
        on={"per-turn": "a, b", "turn-end": [{"action": "c", "inputs": {"n": 1}}], "turn-start": {"ref": "d"}}
    ).on
    assert {event: [(one.id, one.inputs) for one in actions] for event, actions in on.items()} == {
        "turn-end": [("a", {}), ("b", {}), ("c", {"n": 1})],
        "turn-start": [("d", {})],
    }


def test_inline_parts_need_no_loader():
    skills = [{"inline": {"name": "tag", "description": "Tags.", "body": "Do it."}}, Skill("own", "Mine.", "Go.")]
    handle = agent(skills=skills, delegates_to=[{"inline": {**BASE, "body": "Scout."}}, agent(id="other")])
    assert [(skill.name, skill.body) for skill in handle.skills] == [("tag", "Do it."), ("own", "Go.")]
    assert [(one.handle.name, one.body) for one in handle.delegates_to] == [("sam", "Scout."), ("other", "")]
    assert unsupported(handle) == ()
    with pytest.raises(ToolError, match="no files"):
        handle.skills[0].read("a.md")


def test_the_composer_puts_its_sections_in_order():
    persona = {"inline": {"bio": "Ex-editor.", "values": ["candour", "care"], "name": "Sam", "tone": "dry"}}
    handle = agent(persona=persona, boundaries=["No lies"], traits={"wit": 7.5, "rigor": 10.0})
    assert compose_instructions(handle, "\nHelp.\n") == (
        "Help.\n\nPersona\nName: Sam\nTone: dry\nValues: candour, care\nEx-editor.\n\n"
        "Hard rules — these MUST be followed:\n- No lies\n\nTrait scores (0-10): wit=7.5, rigor=10."
    )


@pytest.mark.parametrize("persona", [None, "unresolved", {"inline": {}}])
def test_the_description_stands_in_for_a_blank_body(persona):
    assert compose_instructions(agent(persona=persona), " \n") == "Says hi."


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"routines": ["weekly"]}, "routines"),
        ({"identity": "operator://a"}, "identity"),
        ({"runner": "mastra"}, "runner"),
        ({"publish": {"visibility": "public"}}, "publish"),
        ({"persona": "sam"}, "persona"),
        ({"persona": {"inline": {"avatar": "a.png"}}}, "persona.avatar"),
        ({"skills": ["a"]}, "skills"),
        ({"skills": [Skill("a", "One.", ""), Skill("a", "Two.", "")]}, "skills"),
        ({"delegates_to": ["a"]}, "delegates_to"),
        ({"model": {"inline": {"provider": "a", "name": "b", "api_base": "http://127.0.0.1"}}}, "model.api_base"),
        ({"model": {"ref": "a/b", "seed": 1}}, "model.seed"),
        ({"on": {"each-write": "a"}}, "on.write"),
        ({"on": {"turn-end": {"action": "a", "input": {}}}}, "on.turn-end"),
    ],
)
def test_what_will_not_work_is_reported_and_the_agent_still_starts(fields, field):
    ensure_startable(handle := agent(**fields))
    assert [one.field for one in unsupported(handle)] == [field]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"extends": "base"}, "extends: 'base' is not loaded"),
        ({"policy": "./POLICY.md"}, "policy: './POLICY.md' is not loaded"),
        ({"governance": {"inline": {}}}, "governance: "),
        ({"policy": {"inline": {"limits": [{"kind": "rate", "value": 1}]}}}, "the limit 'rate'"),
        ({"policy": {"inline": {"requirements": [{"kind": "mfa"}]}}}, "the requirement 'mfa'"),
        ({"policy": {"inline": {"defaults": {"sandbox": {"network_egress": ["a"]}}}}}, "sandbox.network_egress"),
    ],
)
def test_a_restriction_that_cannot_be_enforced_stops_the_start(fields, cause):
    with pytest.raises(ManifestError, match=f"^agent '@me/sam': .*{cause}"):
        ensure_startable(agent(**fields))


def test_a_child_parses_without_what_it_inherits():
    handle = agent_from_manifest(parse_agent_manifest("---\nextends: base\n---\n", path="kid/AGENT.md"))
    with pytest.raises(ManifestError, match=r"^kid/AGENT\.md: extends"):
        ensure_startable(handle)


def test_an_agent_made_in_code_loads_only_what_it_uses():
    script = (
        "import sys; from mdagent.domain.manifest import compose, define, support\n"
        "handle = define.define_agent(id='ab', description='c', model='d/e')\n"
        "compose.compose_instructions(handle, ''); support.unsupported(handle); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"yaml", *(f"mdagent.domain.manifest.{name}" for name in ("loader", "grants", "persona"))} & {*loaded}
