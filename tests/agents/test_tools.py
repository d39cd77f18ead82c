"""Where an agent's tools and skills lead, and what its policy does to them."""

import sys

import pytest

from mdagent import MdagentError
from support import mcp_server
from support.hosting import ask, notices, of
from support.model_server import call

SERVERS = {"calc": {"command": sys.executable, "args": [mcp_server.__file__, "stdio"]}}
SEARCH = "@agentik/tools-standard/web-search"


def granting(*actions):
    return {"inline": {"grants": [{"principal": "*", "actions": list(actions)}]}}


async def test_standard_ids_map_to_our_tools_and_a_wrong_one_gets_the_nearest(host):
    tools = [f"@agentik/tools-standard/{name}" for name in ("storage-read", "storage-write", "web-fetch")]
    events = await ask(host, agent=host.agent(tools=[*tools, "read_file", "run_comand"]))
    ours = ["list_dir", "read_file", "search_files", "find_files", "write_file", "edit_file", "web_fetch"]
    assert host.server.last.tools == ours
    assert "'run_comand' could not be resolved, and is left out. Did you mean 'run_command'?" in notices(events)


async def test_mcp_items_filter_and_ids_are_bound_in_the_config(host):
    item = {"kind": "mcp", "server": "calc", "allow": ["f*", "about"], "deny": ["flood", "abuot"]}
    bindings = {SEARCH: {"use": "mcp", "server": "calc", "tool": "math.add"}}
    bindings["sum"] = {"use": "mcp", "server": "calc", "tool": "math.ad"}
    host.server.script = [call("web-search", a=1, b=2), call("calc__fail")]
    agent = host.agent(tools=[item, SEARCH, "sum", {"kind": "mcp", "server": "absent"}])
    events = await ask(host, agent=agent, config={"mcp_servers": SERVERS, "tools": bindings})
    assert sorted(host.server.last.tools) == ["calc__about", "calc__fail", "web-search"]
    assert host.server.last.results[0] == "3"
    assert "nobody can be asked" in host.server.last.results[1]
    assert "'abuot' matches no tool of 'calc'. Did you mean 'about'?" in notices(events)
    assert "to which the config binds it. Did you mean 'math.add'?" in notices(events)
    assert "'mcp:absent' could not be resolved" in notices(events)


async def test_a_server_that_the_agent_does_not_list_is_not_started(host):
    servers = [{"name": "docs", "command": "touch", "args": ["started"], "env": []}]
    events = await ask(host, agent=host.agent(tools=["read_file"]), mcp_servers=servers)
    assert notices(events) == "The MCP server 'docs' is not in this agent's `tools`."
    assert not (host.project / "started").exists()


async def test_a_skill_is_listed_and_loads_its_body_and_its_own_files(host):
    host.write(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up.\n---\nSweep first.\n")
    host.write(".agents/skills/tidy/list.md", "Broom")
    asked = [{}, {"file": "list.md"}, {"file": "../../../AGENTS.md"}, {"name": "messy"}]
    host.server.script = [call("load_skill", **{"name": "tidy", **one}) for one in asked]
    results = of(await ask(host), "tool-result")
    assert "- tidy: Tidies up." in host.server.last.system and "Sweep" not in host.server.last.system
    assert [one.is_error or one.result for one in results] == ["Sweep first.", "Broom", True, True]
    await ask(host, agent=host.agent())
    assert host.server.last.tools == []


@pytest.mark.parametrize(
    ("fields", "needs"),
    [
        ({"tools": ["write_file"]}, "storage:write"),
        ({"tools": ["dedent"]}, "tool:dedent"),
        ({"on": {"turn-end": ["lint"]}}, "sandbox:execute"),
    ],
)
async def test_an_agent_that_exceeds_its_grants_does_not_start(host, fields, needs):
    config = {"tools": {"dedent": {"use": "textwrap:dedent"}}, "actions": {"lint": {"run": "true"}}}
    with pytest.raises(MdagentError, match=f"needs {needs}"):
        await ask(host, agent=host.agent(policy=granting("storage:read"), **fields), config=config)
    assert host.server.requests == []
    await ask(host, agent=host.agent(policy=granting(needs), **fields), config=config)
    assert len(host.server.requests) == 1


@pytest.mark.parametrize(
    ("grants", "sandbox", "asked", "runs"),
    [
        (["sandbox:*", "storage:*"], "none", {}, True),
        (["sandbox:execute", "storage:*"], "none", {}, False),
        (["sandbox:*"], "none", {}, False),
        (["sandbox:execute", "storage:*"], "auto", {}, True),
        (["sandbox:execute", "storage:*"], "auto", {"network": True}, False),
        (["sandbox:execute", "storage:*"], "auto", {"unsandboxed": True}, False),
    ],
)
async def test_a_command_runs_only_where_the_policy_can_be_held(host, grants, sandbox, asked, runs):
    host.server.script = [call("run_command", command="touch a", **asked)]
    agent = host.agent(tools=["run_command"], policy=granting(*grants))
    events = await ask(host, agent=agent, config={"sandbox": {"use": sandbox}}, allow=["network", "unsandboxed"])
    assert (host.project / "a").exists() == runs
    assert ("all commands are refused" in notices(events)) == (sandbox == "none" and not runs)
