"""No known secret reaches the model, the screen or the database, whole or in part."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdagent.domain.masking import MASK, masked
from mdagent.ports.events import Question, ToolProgress
from support.model_server import KEY, call

SECRET = "Zq7hV2mKp9Xw4RtB8nLc3JdF6sYe"


@pytest.fixture(autouse=True)
async def nothing_leaks(agent, user):
    user.write(".env", f"DEPLOY_TOKEN={SECRET}\nDEBUG=1\n")
    yield
    stored = b"".join(path.read_bytes() for path in user.state.glob("memory.db*")).decode("latin-1")
    everything = [stored, repr(agent.events), *(seen.raw.decode() for seen in user.server.requests)]
    assert [piece for piece in (SECRET[:6], SECRET[-6:], KEY) for text in everything if piece in text] == []


async def test_results_of_every_tool_are_masked(sandboxed, user):
    user.write("notes.txt", f"{SECRET} and {KEY}\n")
    results = await sandboxed.does(
        call("read_file", path=".env"),
        call("search_files", pattern="and"),
        call("run_command", command="cat notes.txt"),
        call("edit_file", path="notes.txt", old_string=" and nothing", new_string=""),
        answer="allow_once",
    )
    assert results[:3] == [f"1|DEPLOY_TOKEN={MASK}\n2|DEBUG=1", f"notes.txt:1:{MASK} and {MASK}", f"{MASK} and {MASK}"]


async def test_commands_get_no_keys_unless_the_config_passes_one_on(sandboxed, user):
    user.env |= {"NPM_TOKEN": "npm-" + SECRET[::-1], "GATEWAY": "gateway-material"}
    gateway = {"use": "openai-chat", "base_url": f"{user.server.url}/gateway/v1", "api_key_env": "GATEWAY"}
    user.configure(sandbox={"pass_env": ["NPM_TOKEN"]}, providers={"gateway": gateway})
    await sandboxed.open()
    (result,) = await sandboxed.does(call("run_command", command="env | grep -e _KEY -e TOKEN -e GATEWAY"))
    assert result == f"NPM_TOKEN={MASK}"


async def test_a_secret_whose_file_the_first_command_removes_is_masked(sandboxed):
    assert await sandboxed.does(call("run_command", command="head -1 .env; rm .env")) == [f"DEPLOY_TOKEN={MASK}"]


async def test_diffs_are_masked_and_the_file_keeps_its_secret(agent, user):
    await agent.open(mode="ask")
    await agent.does(call("edit_file", path=".env", old_string="DEBUG=1", new_string="DEBUG=0"), answer="allow_once")
    assert agent.of(Question)[0].diffs[0].new == f"DEPLOY_TOKEN={MASK}\nDEBUG=0\n"
    assert (user.project / ".env").read_text() == f"DEPLOY_TOKEN={SECRET}\nDEBUG=0\n"


async def test_a_write_that_holds_a_mask_is_refused(sandboxed, user):
    results = await sandboxed.does(
        call("read_file", path=".env"),
        call("write_file", path=".env", content=f"DEPLOY_TOKEN={MASK}\n"),
        call("edit_file", path=".env", old_string="DEBUG=1", new_string=f"DEPLOY_TOKEN={MASK}"),
        call("run_command", command=f"echo 'DEPLOY_TOKEN={MASK}' > .env"),
        answer="allow_once",
    )
    assert [one.startswith("Refused") for one in results] == [False, True, True, True]
    assert (user.project / ".env").read_text() == f"DEPLOY_TOKEN={SECRET}\nDEBUG=1\n"


@pytest.mark.parametrize(
    ("before", "after", "made"),
    [
        (49_985, 100, call("read_file", path="long.txt")),
        (285, 100, call("search_files", pattern="start")),
        (15_985, 60_000, call("run_command", command="cat long.txt")),
        (60_000, 31_985, call("run_command", command="cat long.txt")),
        (985, 100, call("edit_file", path="long.txt", old_string="start", new_string="begin")),
        (100, 985, call("edit_file", path="long.txt", old_string="end", new_string="stop")),
    ],
    ids=["page", "search", "head", "tail", "below-a-diff", "above-a-diff"],
)
async def test_a_secret_that_a_limit_cuts_in_two_is_masked(sandboxed, user, before, after, made):
    user.write("long.txt", "start".ljust(before, ".") + SECRET + "end".rjust(after, "."))
    await sandboxed.does(made)
    assert f"{MASK}…" in repr(sandboxed.events) or f"…{MASK}" in repr(sandboxed.events)


async def test_half_a_secret_in_live_output_and_in_an_interrupted_result_is_masked(sandboxed):
    command = call("run_command", command="head -c 30 .env; sleep 60")
    (result,) = await sandboxed.does(
        command, watch=lambda event, turn: isinstance(event, ToolProgress) and turn.cancel()
    )
    assert sandboxed.of(ToolProgress)[0].text == f"DEPLOY_TOKEN={MASK}"
    assert result.endswith(f"DEPLOY_TOKEN={MASK}")


@given(st.integers(4, len(SECRET) - 4), st.text("Zq7 \n"))
def test_either_half_is_masked_wherever_the_cut_falls(at, around):
    assert masked(f"{around}{SECRET[:at]}…{SECRET[at:]}{around}", {SECRET}) == f"{around}{MASK}…{MASK}{around}"


def test_text_that_only_starts_like_a_secret_is_left_alone():
    text = "https://hooks.test/ is the host… see https://"
    assert masked(text, {"https://hooks.test/T0/B1/abcdef"}) == text
