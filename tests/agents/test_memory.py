import pytest

import mdagent
from support.hosting import ask, notices
from support.user import MODEL

FACTS = ["the heron stands in the pond", "my tractor is red", "soup needs salt", "nothing more"]
SEMANTIC = {"retention_turns": 1, "semantic": {"enabled": True, "top_k": 1}}


async def test_scope_none_keeps_nothing_between_turns_or_on_disk(host):
    await ask(host, "the heron", "again", agent=host.agent(memory={"scope": "none"}))
    assert "heron" not in host.server.last.text
    assert not list(host.root.rglob("*.db"))


@pytest.mark.parametrize(("keep", "most"), [(0, 0), (1, 1), (3, 3), (8, 9)])
async def test_retention_holds_n_whole_turns_and_at_most_a_quarter_more(host, keep, most):
    await ask(host, *map(str, range(12)), agent=host.agent(memory={"retention_turns": keep}))
    held = [len(seen.assistant) for seen in host.server.requests]
    assert held[:keep] == list(range(keep))
    assert set(held[keep:]) == set(range(keep, most + 1))


async def test_per_workspace_recalls_only_that_agent_in_that_workspace(host):
    memory = {"scope": "per-workspace"}
    aide, other = host.agent(memory=memory), host.agent("other", memory=memory)
    (elsewhere := host.home / "elsewhere").mkdir()

    async def recalls(agent, **options):
        await ask(host, "which bird?", agent=agent, **options)
        return "heron" in host.server.last.text

    session = (await ask(host, "the bird is a heron", agent=aide))[-1].session_id
    assert [await recalls(aide), await recalls(other), await recalls(aide, cwd=elsewhere)] == [True, False, False]
    await ask(host, agent=aide, cwd=elsewhere, resume_session_id=session)
    assert not await recalls(aide, cwd=elsewhere)
    await ask(host, agent=other, resume_session_id=session)
    assert not await recalls(other)


async def test_the_default_scope_recalls_no_other_session(host):
    await ask(host, "the heron", agent=host.agent())
    await ask(host, "the bird", agent=host.agent())
    assert "heron" not in host.server.last.text


@pytest.mark.parametrize("embedder", ["openai/text-embedding-3-small", "mistral/mistral-embed"])
async def test_the_nearest_older_turn_is_recalled_by_the_embedder(host, embedder):
    memory = SEMANTIC | {"semantic": SEMANTIC["semantic"] | {"embedder": embedder}}
    events = await ask(host, *FACTS, "what stands in the pond", agent=host.agent(memory=memory))
    assert "User: the heron stands in the pond" in host.server.last.text
    assert "soup" not in host.server.last.text
    assert {body["model"] for body in host.server.embedded} == {embedder.partition("/")[2]}
    assert notices(events) == ""


async def test_with_no_key_for_the_embedder_recall_goes_by_keywords_with_a_notice(host, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    agent = host.agent(memory=SEMANTIC, model="anthropic/claude-opus-4-8")
    assert "recalled by keywords" in notices(await ask(host, agent=agent))
    await ask(host, *FACTS, "which tractor", agent=agent)
    assert ("my tractor is red" in host.server.last.text, host.server.embedded) == (True, [])


async def test_an_embedder_that_fails_does_not_fail_the_turn(host, mocker):
    embedder = mocker.Mock(id="own/embedder", embed=mocker.AsyncMock(side_effect=OSError("no route")))
    handle = mdagent.define_agent(id="aide", description="Assists.", model=MODEL, memory=SEMANTIC)
    agent = mdagent.build_agent(handle, resolve_model=mdagent.resolve_model, embedder=embedder).agent
    replies = [await agent.generate(prompt, "t") for prompt in (*FACTS, "which tractor")]
    assert "no route" in replies[-1].notices[0]
    assert "my tractor is red" in host.server.last.text


async def test_the_builder_recalls_other_threads_with_the_ready_made_parts(host):
    memory = SEMANTIC | {"scope": "per-workspace"}
    agent = mdagent.build_agent(
        mdagent.define_agent(id="aide", description="Assists.", model=MODEL, memory=memory),
        resolve_model=mdagent.resolve_model,
        embedder=mdagent.resolve_embedder("openai/text-embedding-3-small"),
        build_memory=mdagent.sqlite_memory(host.root / "threads.db"),
    ).agent
    for prompt in (*FACTS, "tractor is which"):
        await agent.generate(prompt)
    await agent.close()
    assert "my tractor is red" in host.server.last.text
    assert "heron" not in host.server.last.text
