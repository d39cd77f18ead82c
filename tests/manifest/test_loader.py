import os
import re
import sys
from pathlib import Path

import pytest

from mdagent.adapters.files import LocalFiles
from mdagent.domain.manifest.compose import compose_instructions
from mdagent.domain.manifest.define import agent_from_manifest, parse_agent_manifest
from mdagent.domain.manifest.handle import AgentHandle, LoadedAgent
from mdagent.domain.manifest.loader import load_agent
from mdagent.domain.manifest.policy import permits
from mdagent.domain.manifest.support import ensure_startable, unsupported
from mdagent.domain.manifest.workspace import project_instructions, workspace_skills
from mdagent.ports.errors import ManifestError, ToolError

PROJECT = Path(__file__).parents[2]
FILES = LocalFiles()


class Workspace:
    def __init__(self, root):
        self.root = root

    def write(self, path, text):
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        return target

    def manifest(self, path, header, body=""):
        return self.write(path, f"---\n{header}\n---\n{body}\n")

    def agent(self, folder, extra="", body="", id=None):
        header = f"schema: agent/v1\nid: '{id or Path(folder).name}'\ndescription: Helps.\nmodel: a/b\n{extra}"
        return self.manifest(f".agents/{folder}/AGENT.md", header, body)

    def skill(self, folder, body="Do it."):
        return self.manifest(f"{folder}/SKILL.md", f"name: {Path(folder).name}\ndescription: A skill.", body)

    def load(self, name="kid"):
        return load_agent(name, FILES, self.root)


@pytest.fixture
def ws(tmp_path):
    (tmp_path / "ws").mkdir()
    return Workspace(tmp_path.resolve() / "ws")


def test_an_agent_is_found_by_file_folder_id_or_last_segment(ws):
    path = ws.agent("deep/er/folder", id="@me/lib/sam")
    for wanted in (path, str(path.parent), ".agents/deep/er/folder", "@me/lib/sam", "sam", "folder", "@you/lib/sam"):
        assert ws.load(wanted).handle.source == str(path)
    with pytest.raises(ManifestError, match="Did you mean 'sam'"):
        ws.load("sma")


def test_a_path_is_not_taken_for_the_name_that_ends_it(ws):
    ws.agent("kid", body="Named.")
    ws.agent("../drafts/kid", body="Draft.")
    assert ws.load("drafts/kid").body == "Draft."
    with pytest.raises(ManifestError, match="'drfats/kid'"):
        ws.load("drfats/kid")


def test_a_shared_name_needs_a_full_id(ws):
    ws.agent("a/sam", id="@a/sam")
    ws.agent("b/sam", id="@b/sam")
    ws.write(".agents/broken/AGENT.md", "no header")
    assert ws.load("@b/sam").handle.id == "@b/sam"
    with pytest.raises(ManifestError, match="could be"):
        ws.load("sam")


def test_a_child_is_laid_over_its_parent(ws):
    ws.write(".agents/AGENTS.md", "House.\n")
    parent = "tools: [a, b]\nboundaries: [P]\ntraits: {rigor: 9, wit: 1}\nmemory: {scope: none}\nautonomy: 1"
    ws.agent("base", parent, "Parent.")
    child = "tools: [a]\nboundaries: [C]\ntraits: {wit: 5}\nmemory: {retention_turns: 3}\nmodel: {top_p: 0.5}"
    path = ws.manifest(".agents/kid/AGENT.md", f"id: kid\nextends: base\n{child}", "Child.")
    handle, body = ws.load()
    assert compose_instructions(handle, body) == (
        "House.\n\nParent.\n\nChild.\n\nHard rules — these MUST be followed:\n- P\n- C\n\n"
        "Trait scores (0-10): rigor=9, wit=5."
    )
    assert ([tool.id for tool in handle.tools], handle.autonomy, handle.source) == (["a"], 1, str(path))
    assert (handle.model.id, handle.model.top_p, handle.memory.scope, handle.memory.retention_turns) == (
        "a/b", 0.5, "none", 3,
    )  # fmt: skip


def test_an_empty_key_never_widens_a_child(ws):
    ws.agent("base", "tools: [a]\npolicy: {inline: {}}")
    ws.agent("kid", "extends: base\ntools:\npolicy:")
    handle = ws.load().handle
    assert (handle.tools, permits(handle, "storage:read")) == ((), False)


def test_a_childs_policy_keeps_the_parents_limits_but_not_its_default(ws):
    ws.agent("base", "policy: {inline: {default: allow, limits: [{kind: rate, value: 1}]}}")
    ws.agent("kid", "extends: base\npolicy: {inline: {grants: []}}")
    policy = ws.load().handle.policy
    assert (policy.default, [limit.kind for limit in policy.limits]) == ("deny", ["rate"])


def test_required_fields_are_checked_after_merging(ws):
    ws.manifest(".agents/base/AGENT.md", "schema: agent/v1\nid: base\ndescription: No model.")
    ws.manifest(".agents/kid/AGENT.md", "extends: base\nmodel: c/d")
    ws.manifest(".agents/bad/AGENT.md", "extends: ../base")
    assert ws.load().handle.model.id == "c/d"
    with pytest.raises(ManifestError, match=r"bad/AGENT\.md:1: model: is required"):
        ws.load("bad")


def test_an_agent_can_extend_its_namesake(ws):
    ws.agent("lib/kid", body="Parent.", id="@lib/kid")
    assert ws.load(ws.agent("kid", "extends: '@lib/standard/kid'", "Child.")).body == "Parent.\n\nChild."


@pytest.mark.parametrize(
    ("parent", "cause"),
    [("kid", "cycle: kid -> kid"), ("loop", "cycle: kid -> loop -> kid"), ("lop", "'loop'"), ("p5", "deeper than 5")],
)
def test_a_bad_chain_is_an_error(ws, parent, cause):
    ws.agent("loop", "extends: kid")
    for n in range(6):
        ws.agent(f"p{n}", f"extends: p{n - 1}" if n else "", str(n))
    ws.agent("kid", f"extends: {parent}")
    assert ws.load("p5").body.split() == list("012345")
    with pytest.raises(ManifestError, match=rf"AGENT\.md:6: extends: .*{cause}"):
        ws.load()


def test_a_parents_refs_are_relative_to_the_parent(ws):
    ws.agent("base", "skills: [./notes, tips]")
    for owner in ("base", "kid"):
        ws.skill(f".agents/{owner}/notes", owner)
        ws.skill(f".agents/{owner}/skills/tips", owner)
    ws.agent("kid", "extends: base")
    assert [skill.body for skill in ws.load().handle.skills] == ["base", "base"]


def test_files_stand_for_models_tools_and_policies(ws):
    ws.write("model.yaml", "provider: c\nname: d\ntemperature: 1\ntop_p: 0.5")
    ws.manifest("tools/w/TOOL.md", "id: weather")
    ws.manifest("policy/main.POLICY.md", "schema: policy/v1\ndefault: allow")
    ws.agent("base", "tools: [./tools/w, ./absent]\npolicy: ./policy/main")
    ws.manifest(".agents/kid/AGENT.md", "extends: base\nmodel: {file: model.yaml, temperature: 0}")
    handle = ws.load().handle
    assert (handle.model.id, handle.model.temperature, handle.model.top_p) == ("c/d", 0, 0.5)
    assert ([tool.id for tool in handle.tools], handle.policy.default) == (["weather", "./absent"], "allow")


def test_a_catalog_model_is_its_name(ws):
    ws.manifest(".agents/kid/AGENT.md", "schema: agent/v1\nid: kid\ndescription: A.\nmodel: '@a/catalog/claude-x'")
    assert ws.load().handle.model.id == "claude-x"


def test_a_persona_file_adds_to_its_parent(ws):
    ws.manifest(".agents/old/PERSONA.md", "name: old\ntitle: Old\nvoice: {register: terse, tonality: [dry]}", "Lore.")
    child = "name: sam\ntitle: Sam\nextends: ../old/PERSONA.md\nvoice: {tonality: [warm]}\nboundaries: {refuses: [tax]}"
    ws.manifest(".agents/sam/PERSONA.md", child, "More.")
    ws.agent("kid", "persona: '@me/personas/sam'", "Hi.")
    assert compose_instructions(*ws.load()) == (
        "Hi.\n\nPersona\nName: Sam\nTone: terse, dry, warm\nRefuses: tax\nLore.\n\nMore."
    )
    ws.manifest(".agents/old/PERSONA.md", "extends: ../sam/PERSONA.md")
    with pytest.raises(ManifestError, match="cycle"):
        ws.load()


def test_missing_refs_are_reported_with_the_nearest_name(ws):
    ws.skill(".agents/skills/release")
    ws.agent("kid", "skills: [relaese]\npersona: ./absent\ndelegates_to: [nobody]\npolicy: absent")
    handle = ws.load().handle
    reasons = dict(unsupported(handle))
    assert set(reasons) == {"skills", "persona", "delegates_to", "policy"} and "'release'" in reasons["skills"]
    with pytest.raises(ManifestError, match=r"policy: no POLICY\.md"):
        ensure_startable(handle)


def test_agents_that_all_name_each_other_are_loaded_once_a_level(ws):
    names = [f"a{n}" for n in range(20)]
    for name in names:
        ws.agent(name, f"delegates_to: {names}")
    level, sizes = [ws.load("a0")], []
    while level:
        sizes.append(len(level))
        below = (one for agent in level for one in agent.handle.delegates_to if isinstance(one, LoadedAgent))
        level = list({id(one): one for one in below}.values())
    assert sizes == [1, 20, 20, 20]


def test_an_inline_delegate_can_extend(ws):
    ws.agent("base", body="Parent.")
    ws.agent("kid", "delegates_to: [{inline: {id: scout, extends: base, body: Scout.}}]")
    [(handle, body)] = ws.load().handle.delegates_to
    assert (handle.id, handle.model.id, body) == ("scout", "a/b", "Parent.\n\nScout.")


@pytest.mark.parametrize("field", ["extends", "persona", "policy", "skills", "delegates_to", "tools", "workflows"])
@pytest.mark.parametrize("ref", ["../../../out/x.md", "./link/x.md", "{out}/x.md", "./a\\0.md"])
def test_no_ref_leaves_the_workspace(ws, field, ref):
    out = ws.manifest("../out/x.md", "name: x\ndescription: Private.").parent
    (ws.agent("kid", f'{field}: "{ref.format(out=out)}"').parent / "link").symlink_to(out)
    with pytest.raises(ManifestError, match=rf"AGENT\.md:6: {field}.*leads outside"):
        ws.load()


def test_a_loop_of_links_does_not_hide_a_way_out(ws):
    secret = ws.skill("../out")
    folder = ws.agent("kid", "skills: [./loop/../link.md]").parent
    (folder / "loop").symlink_to("loop")
    (folder / "link.md").symlink_to(secret)
    if sys.version_info >= (3, 13):  # whose realpath goes on past a loop
        with pytest.raises(ManifestError, match="leads outside"):
            ws.load()
    else:
        assert [one.field for one in unsupported(ws.load().handle)] == ["skills"]


def test_a_name_does_not_follow_a_link_out(ws):
    outside = ws.agent("../../out/kid").parent.resolve()
    (ws.root / ".agents/kid").symlink_to(outside)
    with pytest.raises(ManifestError, match="leads outside"):
        ws.load()


def test_an_agent_from_elsewhere_brings_its_collection(ws):
    library = Workspace(ws.root.parent / "library")
    library.agent("base", body="Parent.")
    assert ws.load(library.agent("kid", "extends: base")).body == "Parent."


@pytest.mark.parametrize("target", ["../outside.md", ".env"])
def test_instructions_never_come_through_a_link_to_something_private(ws, target):
    secret = ws.write(target, "secret")
    ws.agent("kid")
    for link in ("AGENTS.md", ".agents/AGENTS.md"):
        (ws.root / link).symlink_to(secret)
    assert project_instructions(FILES, ws.root, problems := []) == ""
    assert len(problems) == 1 and "AGENTS.md is left out" in problems[0]
    with pytest.raises(ManifestError, match=r"AGENTS\.md"):
        ws.load()


def test_project_instructions_are_bounded(ws):
    assert project_instructions(FILES, ws.root, problems := []) == ""
    assert problems == []
    (ws.root / "AGENTS.md").symlink_to(ws.write("RULES.md", "\ufeffUse tabs.\r\n"))
    assert project_instructions(FILES, ws.root, []) == "Use tabs."
    ws.write("RULES.md", "x" * 100_000)
    assert project_instructions(FILES, ws.root, []).startswith("x" * 65536 + "\n\n[Cut at 64 KB")


def test_one_broken_skill_leaves_the_others(ws):
    ws.skill(".agents/skills/good")
    ws.write(".agents/skills/bad/SKILL.md", "---\nname: bad\n---\n")
    (ws.root / ".agents/skills/linked").symlink_to(ws.skill("shared/linked").parent)
    (ws.root / ".agents/skills/out").symlink_to(ws.skill("../out").parent)
    skills, (broken, outside) = workspace_skills(FILES, ws.root)
    assert [skill.name for skill in skills] == ["good", "linked"]
    assert "description: is required" in broken and "leads outside" in outside


@pytest.mark.parametrize("file", ["../../../notes.md", "link", ".env", "absent", "", "pipe", "image", "a\0"])
def test_a_skill_gives_only_the_text_beside_it(ws, file):
    folder = ws.skill(".agents/skills/one").parent
    for name, text in {"more/a.md": "Fine.", ".env": "secret", "image": "\0"}.items():
        ws.write(folder / name, text)
    (folder / "link").symlink_to(ws.write("notes.md", "private"))
    os.mkfifo(folder / "pipe")
    [skill], _ = workspace_skills(FILES, ws.root)
    assert skill.read("more/a.md") == "Fine."
    with pytest.raises(ToolError):
        skill.read(file)


def test_a_skill_at_the_root_does_not_open_the_project(ws):
    ws.manifest("SKILL.md", "name: all\ndescription: All.")
    ws.write("key.pem", "secret")
    ws.agent("kid", "skills: [./SKILL.md]")
    with pytest.raises(ToolError, match="no files"):
        ws.load().handle.skills[0].read("key.pem")


def test_the_example_agents_resolve_in_full():
    examples = Workspace(PROJECT / "examples/agents")
    reviewer, notes = examples.load("reviewer").handle, examples.load("release-notes").handle
    [(explainer, _)] = notes.delegates_to
    assert [unsupported(handle) for handle in (reviewer, notes, explainer)] == [()] * 3
    assert permits(reviewer, "storage:read") and not permits(reviewer, "storage:write")
    assert notes.skills[0].read("template.md").startswith("# Changelog")


def test_the_manual_has_a_working_example_and_a_row_for_each_field():
    page = (PROJECT / "docs/agent-md.md").read_text()
    assert agent_from_manifest(parse_agent_manifest(page.split("```")[1].removeprefix("markdown"))).name == "editor"
    rows = {name for cell in re.findall(r"^\| (.*?) \|", page, re.MULTILINE) for name in re.findall(r"`(\w+)", cell)}
    assert {field.alias or name for name, field in AgentHandle.model_fields.items()} <= rows
