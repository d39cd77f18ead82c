"""Who wins among a flag, a variable, a stored session and the config; and what a wrong config is told."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from mdagent import MdagentError, ScriptedModel, function_tool
from mdagent.adapters.store.memory import InMemoryStore
from mdagent.entrypoints.container import Container, database_path
from mdagent.entrypoints.session import Options
from mdagent.entrypoints.settings import personal_settings
from support.hosting import ask, of, said
from support.model_server import KEY, call


async def chosen(user, env=(), resume=None, **flags):
    """The session's setup, and its id."""
    service = Container(settings=personal_settings(user.env | dict(env))).service()
    options = Options(**{"cwd": None if resume else str(user.project), **flags})
    try:
        session = await (service.resume(resume, options) if resume else service.start(options))
        await session.close()
        return session.setup, session.id
    finally:
        await service.close()


@pytest.mark.parametrize(
    ("field", "variable", "values"),
    [
        ("model", "MDAGENT_MODEL", ["openai/a", "openai/b", "openai/c"]),
        ("model", "AGENTPROTO_MASTRA_MODEL", ["openai/a", "openai/b", "openai/c"]),
        ("mode", "MDAGENT_MODE", ["plan", "ask", "fast"]),
        ("mode", "AGENTPROTO_MASTRACODE_MODE", ["plan", "ask", "fast"]),
        ("agent", "MDAGENT_AGENT_FILE", ["one", "two", "three"]),
    ],
)
async def test_a_flag_beats_a_variable_which_beats_the_config(user, field, variable, values):
    expected = [user.agent(name) for name in values] if field == "agent" else values
    user.configure(**{field: values[2]})
    env = {variable: values[1]}
    setups = [await chosen(user, env, **{field: values[0]}), await chosen(user, env), await chosen(user)]
    assert [getattr(setup, field) for setup, _ in setups] == expected


async def test_only_the_flag_overrides_the_model_of_an_agent_file(user):
    user.agent(model="openai/own")
    user.configure(model="openai/config")
    assert (await chosen(user, {"MDAGENT_MODEL": "openai/variable"}, agent="aide"))[0].model == "openai/own"
    assert (await chosen(user, agent="aide", model="openai/flag"))[0].model == "openai/flag"


async def test_a_resumed_session_keeps_its_own_unless_it_is_given_others(user):
    first, session = await chosen(user, model="openai/a", mode="fast", effort="low")
    user.agent(model="openai/own", autonomy=1)
    user.configure(model="openai/config", mode="build", effort="high", agent="aide")
    assert (await chosen(user, {"MDAGENT_MODEL": "openai/b"}, session))[0] == first
    assert (await chosen(user, {"MDAGENT_MODE": "plan"}, session))[0].mode == "plan"
    assert (await chosen(user, (), session, model="openai/b"))[0].model == "openai/b"
    other, _ = await chosen(user, (), session, agent="aide")
    assert (other.model, other.mode, other.effort) == ("openai/own", "ask", "low")


@pytest.mark.parametrize(
    ("configured", "flag", "mode"), [("build", None, "ask"), ("plan", None, "plan"), ("plan", "build", "build")]
)
async def test_low_autonomy_narrows_the_config_but_not_a_flag(user, configured, flag, mode):
    user.configure(mode=configured)
    assert (await chosen(user, agent=user.agent(autonomy=2), mode=flag))[0].mode == mode


async def test_paths_in_the_config_are_beside_it(user):
    user.configure(memory={"path": "own.db"}, model="script/play.yaml")
    (user.state / "play.yaml").write_text("- Hi.")
    assert (await chosen(user))[0].model == f"script/{user.state}/play.yaml"
    assert (user.state / "own.db").exists()
    assert database_path(personal_settings(user.env | {"MDAGENT_MEMORY_DB": "/data/a.db"})) == "/data/a.db"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("provider: {}", "provider: unknown key. Did you mean 'providers'?"),
        ("model: opnai/x", "Did you mean 'openai'?"),
        ("mode: turbo", "mode: should be 'build', 'fast', 'plan' or 'ask'"),
        ("effort: 3", "effort: should be 'off'"),
        ("fallback_models: [nobody/x]", "fallback_models: 'nobody/x' names the unknown provider"),
        ("allow: [netwrk]", "Did you mean 'network'?"),
        ("limits: {max_step: 3}", "Did you mean 'max_steps'?"),
        ("limits: {max_steps: 0}", "limits.max_steps: should be greater than 0"),
        ("limits: {max_steps: true}", "limits.max_steps: should be a valid number"),
        ("providers: {own: {base_url: x}}", "providers.own.use: is required"),
        ("providers: {own: {use: openai-cht}}", "Did you mean 'openai-chat'?"),
        (
            "providers: {own: {use: openai-chat, baseurl: x}}",
            "providers.own.baseurl: unknown key. Did you mean 'base_url'",
        ),
        ("providers: {own: {use: openai-chat, stall_seconds: soon}}", "providers.own.stall_seconds: should be a valid"),
        ("providers: {own: {use: openai-chat, stall_seconds: 0}}", "must be greater than 0"),
        ("providers: {script: {use: openai-chat}}", "cannot be `script`"),
        ("memory: sqlite", "memory: should be a mapping"),
        ("memory: {use: sqllite}", "Use one of: in-memory, postgres, sqlite, module:attribute."),
        ("memory: {pth: a.db}", "memory.pth: unknown key. Did you mean 'path'?"),
        ("memory: {use: postgres}", "memory.url: is required"),
        ("memory: {use: 'nowhere:Store'}", "memory.use: 'nowhere:Store' cannot be loaded (ModuleNotFoundError"),
        ("memory: {use: 'os:sep'}", "should be a class or a function"),
        ("memory: {use: 'asyncio:Event'}", "gives no Store: it lacks claim, info"),
        ("memory: {use: 'json:loads', s: '{'}", "failed to start (JSONDecodeError"),
        ("sandbox: {use: bubblewarp}", "Did you mean 'bubblewrap'?"),
        ("sandbox: {netwrk: true}", "sandbox.netwrk: unknown key. Did you mean 'network'?"),
        ("sandbox: {writable: [cache]}", "is relative"),
        ("tools: {a: {}}", "tools.a.use: is required"),
        ("tools: {a: {use: mcp, server: s}}", "tools.a.tool: is required"),
        ("tools: {a: {use: 'textwrap:dedent', width: 3}}", "tools.a.width: unknown key"),
        ("mcp_servers: {a: {}}", "mcp_servers.a: needs either `command` or `url`"),
        ("mcp_servers: {a: {command: x, arg: []}}", "Did you mean 'args'?"),
        ("actions: {lint: {command: x}}", "actions.lint.run: is required"),
        ("web_fetch: {allow_privat: true}", "Did you mean 'allow_private'?"),
    ],
)
async def test_a_mistake_in_any_section_gets_its_file_line_and_fix(user, text, words):
    user.configure()
    (user.state / "config.yaml").write_text(f"# mine\n{text}\n")
    with pytest.raises(MdagentError) as raised:
        await chosen(user)
    assert str(raised.value).startswith(f"{user.state}/config.yaml:2: ")
    assert words in str(raised.value)
    assert raised.value.code == "bad_config"


@pytest.fixture
def plug(mocker):
    return lambda **parts: mocker.patch.dict(sys.modules, own=SimpleNamespace(**parts))


async def test_the_parameters_of_a_factory_are_its_settings(host, plug):
    built = []

    def store(url: str, size: int = 2, *, tags: tuple[str, ...] = ()):
        built.append((url, size, tags))
        return InMemoryStore()

    plug(store=store)
    await ask(host, config={"memory": {"use": "own:store", "url": "u", "tags": "a, b"}})
    assert built == [("u", 2, ("a", "b"))]


async def test_a_tool_is_a_function_a_class_or_a_tool_and_its_settings_are_hidden_from_the_model(host, plug):
    def greet(name: str, *, api_key: str):
        return f"{name} {api_key}"

    @dataclass
    class Greeter:
        word: str

        def __call__(self, name: str):
            return f"{self.word} {name}"

    plug(greet=greet, Greeter=Greeter, ready=function_tool(Greeter("Yo")))
    tools = {"a": {"use": "own:greet", "api_key": "k-91c7e40d5b"}, "b": {"use": "own:Greeter", "word": "Hi"}}
    tools["c"] = {"use": "own:ready"}
    host.server.script = [*(call(name, name="Al") for name in "abc"), call("a", name="Al", api_key="mine")]
    results = [one.result for one in of(await ask(host, config={"tools": tools}), "tool-result")]
    assert results[:3] == ["Al <secret masked by mdagent>", "Hi Al", "Yo Al"]
    assert "api_key: Extra inputs are not permitted" in results[3]


async def test_a_provider_at_the_url_of_a_session_is_not_given_the_keys_of_the_process(host, plug, mocker):
    def provider(env):
        model = ScriptedModel([env.get("OPENAI_API_KEY", "none")])
        return SimpleNamespace(model=lambda name: model, close=mocker.AsyncMock())

    plug(provider=provider)
    options = {"config": {"providers": {"own": {"use": "own:provider"}}}, "model": "own/x"}
    assert said(await ask(host, **options)) == KEY
    assert said(await ask(host, **options, env={"OWN_BASE_URL": host.server.url})) == "none"
