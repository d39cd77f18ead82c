"""What each mode does unasked, asks about and refuses, and how long an answer lasts."""

import shlex

import pytest

from mdagent.domain.permissions import checked_rules
from mdagent.ports.errors import UsageError
from mdagent.ports.events import Notice, Question, ToolAllowed, ToolEnded, ToolStarted
from support.model_server import call

WRITE = call("write_file", path="a.txt", content="a\n")
TOUCH = call("run_command", command="touch b.txt")


@pytest.mark.parametrize(
    ("mode", "answer", "asked", "made"),
    [
        ("build", "reject_once", [], ["a.txt", "b.txt"]),
        ("fast", "reject_once", [], ["a.txt", "b.txt"]),
        ("plan", "allow_once", [], []),
        ("ask", "allow_once", ["edit", "command:touch"], ["a.txt", "b.txt"]),
        ("ask", "reject_once", ["edit", "command:touch"], []),
        ("ask", None, [], []),
    ],
)
async def test_each_mode_is_enforced_when_a_call_runs(sandboxed, user, mode, answer, asked, made):
    await sandboxed.session.configure(mode=mode)
    await sandboxed.does(WRITE, TOUCH, answer=answer)
    assert sandboxed.asked == asked
    assert sorted(path.name for path in user.project.iterdir()) == made


async def test_a_call_is_shown_with_its_diff_before_it_is_asked_about(agent, user):
    user.write("a.txt", "one\ntwo\n")
    await agent.open(mode="ask")
    await agent.does(call("edit_file", path="a.txt", old_string="two", new_string="2"), answer="allow_once")
    started, question, *rest = agent.of(ToolStarted | Question | ToolAllowed | ToolEnded)
    assert (started.pending, started.call.kind, question.call) == (True, "edit", started.call)
    assert [(diff.old, diff.new) for diff in question.diffs] == [("one\ntwo\n", "one\n2\n")]
    assert [type(event) for event in rest] == [ToolAllowed, ToolEnded]


async def test_two_needs_of_one_command_make_one_question_that_shows_it_once(sandboxed):
    await sandboxed.session.configure(mode="ask")
    await sandboxed.does(call("run_command", command="echo hi", network=True), answer="reject_once")
    assert [one.text for one in sandboxed.of(Question)] == [
        "Run this command?\nLet this command use the network?\necho hi"
    ]


async def test_always_lasts_for_the_session_across_restarts_and_no_longer(sandboxed):
    agent = sandboxed
    await agent.open(mode="ask")
    await agent.does(call("run_command", command="git status && rm -r ./tmp"), answer="allow_always")
    assert agent.asked == ["command:git status, command:exactly rm -r ./tmp"]
    await agent.open(resume=True)
    commands = ["git status -s", "rm -r ./tmp", "rm -r ./src", "git status; git push"]
    await agent.does(*(call("run_command", command=one) for one in commands), answer="reject_once")
    assert [one.call.arguments["command"] for one in agent.of(Question)] == commands[2:]
    await agent.does(call("run_command", command="git status", unsandboxed=True), answer="reject_once")
    assert agent.asked == ["unsandboxed:git status"]
    await agent.open(mode="ask")
    await agent.does(call("run_command", command="git status"), answer="reject_once")
    assert agent.asked == ["command:git status"]


async def test_yes_is_for_one_call(agent):
    await agent.open(mode="ask")
    await agent.does(WRITE, call("write_file", path="b.txt", content=""), answer="allow_once")
    assert agent.asked == ["edit", "edit"]


async def test_allowing_edits_opens_no_secret_or_protected_file(agent, user):
    user.write(".env", "A=1\n")
    await agent.open(mode="ask", allow=["edit"])
    hook = call("write_file", path=".git/hooks/pre-commit", content="x")
    await agent.does(WRITE, call("read_file", path=".env"), hook, answer="reject_once")
    assert agent.asked == [f"secret:{user.project}/.env", f"protected:{user.project}/.git/hooks/pre-commit"]
    assert not (user.project / ".git").exists()


async def test_no_rule_lifts_plan_mode(sandboxed, user):
    await sandboxed.open(mode="plan", allow=["edit", "unsandboxed", "command"])
    results = await sandboxed.does(WRITE, call("run_command", command="touch b", unsandboxed=True))
    assert all("plan mode" in one for one in results)
    assert list(user.project.iterdir()) == []


async def test_a_switch_to_plan_during_a_question_wins_over_its_answer(agent, user):
    async def answer():
        await agent.session.configure(mode="plan")
        return "allow_once"

    await agent.open(mode="ask")
    assert "plan mode" in (await agent.does(WRITE, answer=answer))[0]
    assert list(user.project.iterdir()) == []


async def test_a_change_made_during_a_question_is_not_overwritten(agent, user):
    async def answer():
        user.write("a.txt", "mine\n")
        return "allow_once"

    await agent.open(mode="ask")
    assert "changed by someone else" in (await agent.does(WRITE, answer=answer))[0]
    assert (user.project / "a.txt").read_text() == "mine\n"


async def test_a_cancelled_question_runs_nothing(agent, user):
    await agent.open(mode="ask")
    await agent.does(
        WRITE, answer="allow_once", watch=lambda event, turn: isinstance(event, Question) and turn.cancel()
    )
    assert list(user.project.iterdir()) == []


@pytest.mark.parametrize(("mode", "asked"), [("build", []), ("plan", ["command:touch"])])
async def test_with_the_sandbox_off_only_plan_mode_asks(agent, user, mode, asked):
    user.configure(sandbox={"use": "none"})
    await agent.open(mode=mode)
    await agent.does(TOUCH, answer="reject_once")
    assert (agent.asked, (user.project / "b.txt").exists()) == (asked, not asked)


async def test_with_no_sandbox_that_works_every_command_asks(agent, user):
    user.write(".netrc", "login")
    user.env["NETRC"] = str(user.project / ".netrc")
    await agent.open(allow=["command"])
    await agent.does(TOUCH, answer="reject_once")
    assert agent.asked == ["unconfined:touch"]


@pytest.mark.parametrize("command", ["echo ran | head -1", 'echo "it\'s" ran > f; cat f', "cd . && env echo ran"])
async def test_a_denial_names_the_flags_that_would_grant_it(sandboxed, command):
    wanted = call("run_command", command=command, network=True)
    await sandboxed.open(mode="ask")
    assert "nobody can be asked" in (await sandboxed.does(wanted))[0]
    (notice,) = sandboxed.of(Notice)
    words = shlex.split(notice.text.partition("in advance: ")[2])
    assert (notice.code, set(words[::2])) == ("denied", {"--allow"})
    await sandboxed.open(mode="ask", allow=words[1::2])
    assert (await sandboxed.does(wanted))[0].endswith("ran")


@pytest.mark.parametrize(
    ("rule", "advice"), [("netwrk", "Did you mean 'network'"), ("command:", "a subject"), ("edit:a.py", "absolute")]
)
def test_a_rule_that_could_never_match_is_refused(rule, advice):
    with pytest.raises(UsageError, match=advice):
        checked_rules([rule])


async def test_a_config_in_the_workspace_leaves_commands_working_and_cannot_be_widened(sandboxed, user):
    config = user.write("x.yaml", "mode: build\n")
    await sandboxed.open(config=str(config))
    widen = call("run_command", command="echo 'allow: [unsandboxed]' >> x.yaml; touch ran")
    results = await sandboxed.does(widen, call("write_file", path="x.yaml", content=""))
    assert (user.project / "ran").exists()
    assert "no tool may touch" in results[1]
    assert config.read_text() == "mode: build\n"


async def test_a_database_in_the_workspace_is_out_of_every_commands_reach(sandboxed, user):
    user.env["MDAGENT_MEMORY_DB"] = str(user.project / "memory.db")
    await sandboxed.open()
    (result,) = await sandboxed.does(call("run_command", command="cat memory.db* | wc -c; rm -f memory.db* 2>&-; true"))
    if "unconfined" in result:
        pytest.skip("needs bubblewrap")
    assert result == "0"
    await sandboxed.open(resume=True)
    await sandboxed.say("again")
    assert user.server.last.results == ["0"]
