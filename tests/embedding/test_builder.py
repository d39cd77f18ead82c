import asyncio
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel

import mdagent
from mdagent import Limits, MdagentError, ScriptedModel, build_agent, define_agent
from mdagent.ports.messages import Text
from mdagent.ports.model import Completion
from support.hosting import of
from support.model_server import Say, call
from support.user import MODEL


class Verdict(BaseModel):
    score: int


def handle(**fields):
    return define_agent(**{"id": "@acme/aide", "description": "Assists.", "model": MODEL, **fields})


def scripted(*replies, fields=(), **options):
    model = ScriptedModel(replies)
    return build_agent(handle(**dict(fields)), resolve_model=lambda ref: model, **options), model


def calls(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def texts(request):
    return [part.text for message in request.messages for part in message.parts]


def test_what_does_not_resolve_is_listed_and_warned_of_or_under_strict_raised():
    tools = ["a", {"ref": "b"}, {"file": "./c.md"}, {"inline": {"id": "d"}}]
    options = {
        "fields": {"tools": tools, "workflows": ["w", "x"]},
        "resolve_workflow": lambda ref: {"w": 0}.get(ref.id),
    }
    options["resolve_tool"] = lambda ref: (lambda: "") if ref.id == "a" else None
    with pytest.warns(UserWarning, match="could not be resolved") as warned:
        built, _ = scripted(**options)
    assert built[2:6] == (["a"], ["b", "./c.md", "d"], ["w"], ["x"])
    assert [one.filename for one in warned] == [__file__] * 4
    with pytest.raises(MdagentError, match="Agent '@acme/aide': the tool 'b'"):
        scripted(**options, strict=True)


@pytest.mark.parametrize(
    "name", ["model", "tool", "workflow", "action", "build_memory", "build_voice", "format_instructions"]
)
def test_a_resolver_that_is_async_is_named(name):
    async def resolver(*_): ...

    def double(n: int): ...

    name = name if "_" in name else f"resolve_{name}"
    agent = handle(tools=["a"], workflows=["w"], on={"turn-end": ["x"]})
    options = dict.fromkeys(("resolve_tool", "resolve_workflow", "resolve_action"), lambda ref: double)
    options |= {"resolve_model": lambda ref: ScriptedModel([]), name: resolver}
    with pytest.raises(MdagentError, match=f"{name} returned an awaitable"):
        build_agent(agent, **options)


async def test_the_host_gives_the_instructions_the_voice_and_the_memory(mocker):
    memory = mocker.Mock(return_value=None)
    built, model = scripted(
        "Hi.",
        fields={"memory": {"retention_turns": 3}},
        body="Body",
        format_instructions=lambda agent, body: f"{agent.id}: {body}",
        build_voice=lambda agent: agent.description,
        build_memory=memory,
    )
    assert (await built.agent.generate("hello")).text == "Hi."
    assert (built.agent.name, built.agent.voice, memory.call_args.args[0].retention_turns) == ("aide", "Assists.", 3)
    assert (model.requests[0].system, texts(model.requests[0])) == ("@acme/aide: Body", ["hello"])


async def test_tools_with_one_name_are_all_reachable():
    def make(text):
        def search():
            return text

        return search

    refs = ["x/search", "y/search", "search"]
    script = {"calls": [{"name": name} for name in ("search", "y_search", "search_2")]}
    built, _ = scripted(script, "", fields={"tools": refs}, resolve_tool=lambda ref: make(ref.id))
    assert [one.result for one in of([event async for event in built.agent.stream("go")], "tool-result")] == refs


async def test_a_thread_is_one_conversation_and_a_call_without_one_stands_alone():
    built, model = scripted(*"1234")
    for prompt, thread in (("a", "t"), ("b", None), ("c", "u"), ("d", "t")):
        await built.agent.generate(prompt, thread)
    assert [texts(request) for request in model.requests] == [["a"], ["b"], ["c"], ["a", "1", "d"]]


async def test_output_is_validated_and_asked_for_again():
    built, model = scripted("Seven!", '{"score": "high"}', 'Here:\n```json\n{"score": 7}\n```')
    assert await built.agent.generate("rate", output=Verdict) == Verdict(score=7)
    assert "score: Input should be a valid integer" in texts(model.requests[2])[-1]
    with pytest.raises(MdagentError) as raised:
        await scripted(*"abc")[0].agent.generate("rate", output=Verdict)
    assert raised.value.code == "bad_output"


async def test_output_can_be_any_type_and_an_agent_with_no_memory_is_told_the_task_again():
    @dataclass
    class Point:
        x: int

    built, model = scripted("no", '[{"x": 1}]', fields={"memory": {"scope": "none"}})
    assert await built.agent.generate("plot", output=list[Point]) == [Point(1)]
    assert texts(model.requests[1])[0] == "plot"


async def read(agent, *arguments):
    return [event async for event in agent.stream(*arguments)]


@pytest.mark.parametrize("use", [mdagent.Agent.generate, read])
async def test_a_caller_that_gives_up_stops_the_turn(use):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def slow():
        started.set()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    built, _ = scripted(calls("slow"), "Back.", fields={"tools": ["slow"]}, resolve_tool=lambda ref: slow)
    task = asyncio.create_task(use(built.agent, "go", "t"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (await built.agent.generate("again", "t")).text == "Back."
    assert stopped.is_set()


async def test_a_failure_raises_and_a_limit_is_the_reason():
    with pytest.raises(MdagentError, match="has no reply 1"):
        await scripted()[0].agent.generate("go")
    reply = await scripted(calls("absent"), limits=Limits(max_steps=1))[0].agent.generate("go")
    assert (reply.reason, reply.notices) == ("max_turns", ("Stopped: a turn may make 1 model calls.",))


async def test_a_cost_limit_needs_prices(mocker):
    with pytest.raises(MdagentError, match="Give a `catalog`"):
        scripted(limits=Limits(max_cost=1))
    catalog = mocker.AsyncMock(**{"cost.return_value": 0.6, "window.return_value": None})
    built, _ = scripted(calls("a"), calls("b"), calls("c"), limits=Limits(max_cost=1), catalog=catalog)
    reply = await built.agent.generate("go")
    assert (reply.reason, reply.usage.cost) == ("max_turns", 1.2)


async def test_the_ready_made_parts_edit_a_workspace_and_keep_a_thread(host):
    threads = set(threading.enumerate())

    async def talk(prompt, **fields):
        async with mdagent.workspace_tools(host.project) as tools:
            agent = build_agent(
                handle(tools=["write_file", "read_file", "run_command"], **fields),
                resolve_model=mdagent.resolve_model,
                resolve_tool=tools,
                build_memory=mdagent.sqlite_memory(host.root / "threads.db"),
            ).agent
            await agent.generate(prompt, "t")
            await agent.close()

    host.server.script = [
        call("write_file", path="a", content="heron"),
        call("run_command", command="cat a; echo $OPENAI_API_KEY"),
        call("read_file", path="../../threads.db"),
        Say("Done."),
    ]
    await talk("one")
    assert host.server.last.results[1].strip() == "heron"
    assert "outside" in host.server.last.results[2]
    await talk("two")
    assert host.server.last.user == ["one", "two"]
    await talk("three", id="other")
    assert host.server.last.user == ["three"]
    assert not [one for one in set(threading.enumerate()) - threads if one.name.startswith("mdagent")]
    assert not (host.home / ".agentproto").exists()
    with pytest.raises(MdagentError, match="is not a folder"):
        mdagent.workspace_tools("nowhere")


async def test_load_agent_gives_what_building_from_the_bare_file_refuses(host):
    host.agent("base", body="Be brief.")
    path = host.agent("child", body="Be kind.", extends="base")
    bare = mdagent.agent_from_manifest(mdagent.parse_agent_manifest(Path(path).read_text()))
    with pytest.raises(MdagentError, match="load_agent"):
        build_agent(bare, resolve_model=mdagent.resolve_model)
    loaded, body = mdagent.load_agent("child", host.project)
    assert build_agent(loaded, body=body, resolve_model=mdagent.resolve_model).instructions == "Be brief.\n\nBe kind."


def test_the_builder_loads_no_adapter_and_touches_no_file(user):
    program = """
import sys
touched = []
sys.addaudithook(lambda event, args: event in ("open", "os.mkdir", "socket.connect") and touched.append(str(args[0])))
from mdagent import agent_from_manifest, build_agent, parse_agent_manifest, resolve_model, sqlite_memory
print(*sys.modules)
print(*(path for path in touched if ".py" not in path.rpartition("/")[2] and "site-packages" not in path))
"""
    modules, touched = (line.split() for line in user.run(sys.executable, "-Bc", program).stdout.splitlines())
    heavy = {"anthropic", "openai", "mistralai", "peewee", "dependency_injector", "acp", "mcp", "mdagent.adapters"}
    assert "mdagent.domain.builder" in modules
    assert (heavy & set(modules), [path for path in touched if not path.endswith(".zip")]) == (set(), [])


def test_every_public_name_loads():
    assert all(getattr(mdagent, name) for name in mdagent.__all__)
    assert not hasattr(mdagent, "build_agnet")


async def test_a_model_that_does_not_stream_still_gives_its_text():
    class Whole:
        id = "own/whole"

        async def stream(self, request):
            yield Completion((Text("All at once."),))

    assert (await build_agent(handle(), resolve_model=lambda ref: Whole()).agent.generate("hi")).text == "All at once."
