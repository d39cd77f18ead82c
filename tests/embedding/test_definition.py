"""The runtime on an AGENT-CLI.md, an agent and an adapter that are not ours."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import mdagent
from mdagent import MANIFESTS, MdagentError, create_agent_cli_runtime
from mdagent.domain.permissions import MODES
from mdagent.domain.stream_events import TextDelta
from support.hosting import said, turn

AGENT = str(Path(__file__).with_name("foreign_agent.py"))
FOREIGN = {
    "id": "foreign",
    "protocol": "acp",
    "bin": sys.executable,
    "bin_args": [AGENT],
    "modes": [{"id": "careful", "bin_args_append": ["--careful"], "env": {"CARE": "1"}}],
    "options": [
        {"id": "turns", "type": "integer", "min": 1, "max": 9, "bin_args_template": ["--turns", "{value}"]},
        {"id": "auto", "type": "boolean", "bin_args_append_when_true": ["--auto"], "env": {"AUTO": "{value}"}},
        {"id": "tone", "type": "string"},
    ],
}


async def report(host, definition=FOREIGN, **options):
    async with await create_agent_cli_runtime(definition).start(host.project, **options) as session:
        events = await turn(session)
    assert events[-1].reason == "max_turns"
    return json.loads(said(events))


async def test_modes_and_options_reach_the_agent_as_arguments_variables_or_settings(host):
    seen = await report(host, mode="careful", turns=3, options={"auto": True, "tone": "dry"})
    assert seen["arguments"] == ["--careful", "--turns", "3", "--auto"]
    assert (seen["env"]["CARE"], seen["env"]["AUTO"], seen["settings"]) == ("1", "true", {"tone": "dry"})


async def test_a_replayed_history_is_not_news(host):
    assert (await report(host, resume_session_id="s"))["arguments"] == []


async def test_an_agent_sent_to_another_url_inherits_no_credential(host, monkeypatch):
    monkeypatch.setenv("FOREIGN_OAUTH_TOKEN", "secret")
    assert "FOREIGN_OAUTH_TOKEN" in (await report(host))["env"]
    env = (await report(host, env={"GATEWAY_BASE_URL": host.server.url, "GATEWAY_API_KEY": "own"}))["env"]
    assert [name for name in env if name.endswith(("KEY", "TOKEN"))] == ["GATEWAY_API_KEY"]


async def test_a_relative_bin_is_beside_the_manifest_and_never_in_the_workspace(host):
    for program in (host.root / "agent", host.project / "agent"):
        program.write_text(f"#!/bin/sh\nexec {sys.executable} {AGENT} {program.parent.name}\n")
        program.chmod(0o755)
    (host.root / "AGENT-CLI.md").write_text("---\nid: foreign\nprotocol: acp\nbin: ./agent\n---\n")
    assert (await report(host, "AGENT-CLI.md"))["arguments"] == [host.root.name]


async def test_an_agent_that_dies_ends_its_calls_and_its_turns(host):
    async with await create_agent_cli_runtime(FOREIGN).start(host.project) as session:
        events, later = await turn(session, "crash"), await turn(session)
    assert [event.kind for event in events] == ["tool-call", "tool-result", "error", "turn-end"]
    assert events[2].error["code"] == later[0].error["code"] == "agent_exited"


@pytest.mark.parametrize(
    ("changes", "options", "code"),
    [
        ({}, {"turns": 10}, "option_bounds_violation"),
        ({}, {"turns": True}, "option_type_mismatch"),
        ({}, {"env": {"SPEAKS": "2"}}, "agent_error"),
        ({}, {"allow": ["network"]}, "unsupported"),
        ({"bin": "no-such-agent"}, {}, "spawn_failed"),
        ({"bin_args": ["-c", ""]}, {}, "agent_exited"),
    ],
)
async def test_a_start_that_cannot_work_has_a_code(host, changes, options, code):
    with pytest.raises(MdagentError) as raised:
        await create_agent_cli_runtime(FOREIGN | changes).start(host.project, **options)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"protocol": "mcp"}, "protocol: should be 'acp' or 'proprietary'"),
        ({"protocol": "proprietary"}, "needs `adapter`"),
        ({"protocol": "proprietary", "adapter": "json"}, "must be a module with create_agent_cli_client"),
        ({"mods": []}, "Did you mean 'modes'"),
        ({"modes": [{"id": "a"}, {"id": "a"}]}, "the same id"),
        ({"options": [{"id": "a", "type": "enum"}]}, "needs `enum`"),
        ({"options": [{"id": "a", "type": "string", "min": 1}]}, "only an integer"),
        ({"sandbox": {"provider": "e2b"}}, "`provider: e2b` cannot be enforced"),
        ({"sandbox": {"provider": "local", "network": {"egress": []}}}, "`network` cannot be enforced"),
    ],
)
def test_a_bad_definition_is_refused(changes, words):
    with pytest.raises(MdagentError, match=words):
        create_agent_cli_runtime(FOREIGN | changes)


@pytest.mark.parametrize("changes", [{"sandbox": "./SANDBOX.md"}, {"setup": [{"kind": "cmd"}]}])
def test_what_is_left_to_the_host_is_warned_of(changes):
    with pytest.warns(UserWarning, match=f"{next(iter(changes))}: it is not applied"):
        create_agent_cli_runtime(FOREIGN | changes)


async def test_an_adapter_needs_only_the_five_methods_and_its_turn_always_ends(mocker):
    async def events():
        yield TextDelta("s", "cut")

    client = mocker.AsyncMock(spec=["connect", "send", "events", "cancel", "close"])
    client.configure_mock(connect=mocker.AsyncMock(return_value="s"), events=events)
    client.configure_mock(send=mocker.AsyncMock(), close=mocker.AsyncMock())
    mocker.patch.dict(sys.modules, own_adapter=SimpleNamespace(create_agent_cli_client=lambda definition: client))
    runtime = create_agent_cli_runtime("---\nid: own\nprotocol: proprietary\nadapter: own_adapter\n---\n")
    async with await runtime.start() as session:
        assert [event.kind for event in await turn(session, "hi")] == ["text-delta", "error", "turn-end"]
        with pytest.raises(MdagentError, match="has no `configure`"):
            await session.configure()
    client.send.assert_awaited_once_with("hi")
    client.close.assert_awaited_once()


@pytest.mark.parametrize("name", ["mdagent", "mdagent-inprocess"])
def test_our_manifests_have_our_version_and_modes(name):
    definition = create_agent_cli_runtime(MANIFESTS / name / "AGENT-CLI.md").definition
    assert (definition.version, [mode.id for mode in definition.modes]) == (mdagent.__version__, list(MODES))
