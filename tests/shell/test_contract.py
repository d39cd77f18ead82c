"""The sandbox's promise, against each Linux adapter."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mdagent.ports.errors import ToolError
from mdagent.ports.shell import ConfigPath

AGENT = """
import asyncio, os, sys
from pathlib import Path
from mdagent.adapters.shell.sandboxes import SANDBOXES
from mdagent.ports.shell import Command, Site
shell = SANDBOXES[sys.argv[1]]().open(Site((Path.cwd(),), dict(os.environ), frozenset(), ()))
print(shell.temp, flush=True)
asyncio.run(shell.run(Command(sys.argv[2], 60), len))
"""


def sleeper():
    return f"sleep 300.{int.from_bytes(os.urandom(4))}"


def python(code):
    return f"{sys.executable} - <<'END'\n{code}\nEND"


def scopes_sockets():
    from mdagent.adapters.shell import kernel

    return kernel.landlock_version() >= kernel.SCOPES_SOCKETS


async def test_commands_run_in_bash_with_nothing_to_wait_for(machine):
    result = await machine.run("cat; cat <(pwd); echo e > /dev/stderr; git log --format=%s; : < /dev/tty; exit 7")
    assert result.output.splitlines()[:3] == [str(machine.ws), "e", "first"]
    assert "/dev/tty" in result.output
    assert (result.code, result.notes) == (7, "")
    assert (await machine.run("yes | head -1; kill -9 $$")).code == 137
    assert (await machine.run("touch a; git add a; git commit")).code == 1


async def test_input_reaches_a_command_and_need_not_be_read(machine):
    assert (await machine.run("wc -c", stdin=b"x" * 500_000)).output == "500000\n"
    result = await machine.run("echo ok", stdin=b"x" * 500_000)
    assert (result.output, result.notes) == ("ok\n", "")


async def test_writes_reach_only_the_workspace_temp_and_cache(machine):
    diary = machine.write("../diary", "mine")
    await machine.run("echo x > ../diary; rm ../diary; mv ../diary .; ln ../diary l; echo x > l; mkdir ../new")
    assert diary.read_text() == "mine"
    assert not (machine.home / "new").exists()
    script = "mkdir -p a b $UV_CACHE_DIR && echo t > $TMPDIR/t && touch a/f && ln a/f b/f && echo $UV_CACHE_DIR"
    cache = Path((await machine.run(script)).output.strip())
    assert cache.is_dir()
    assert cache.is_relative_to(machine.home / ".cache")
    assert (await machine.run("cat $TMPDIR/t")).output == (machine.shell.temp / "t").read_text() == "t\n"


async def test_config_can_widen_the_sandbox(machine):
    machine.write("../data/old", "")
    machine.write("../.npmrc", "registry-login\n")
    machine.env |= {"NPM_TOKEN": "passed-on", "GH_TOKEN": "held-back"}
    machine.open(writable=["~/data", "~/absent"], readable=["~/.npmrc"], pass_env=["NPM_*"])
    result = await machine.run("touch ~/data/new && cat ~/.npmrc && echo $NPM_TOKEN $GH_TOKEN")
    assert result.output == "registry-login\npassed-on\n"


async def test_credentials_cannot_be_read_even_if_they_appear_later(machine):
    machine.write("../.ssh/id", "material-1")
    (machine.home / ".netrc").symlink_to(machine.write("../dotfiles/netrc", "material-2"))
    machine.env |= {"GATEWAY": "material-3", "DEPLOY_TOKEN": "material-4", "DB": "postgres://u:material-5@db/x"}
    assert (await machine.run("true")).code == 0
    machine.write("../.config/gh/hosts.yml", "material-6")
    machine.write("../notes", "readable")
    script = "env; ln ~/.ssh/id h; cat h ~/.ssh/id ~/.netrc ~/dotfiles/* ~/.config/gh/* ~/.agentproto/*/* ~/notes"
    output = (await machine.run(script)).output
    assert output.endswith("readable")
    assert "material-" not in output
    assert "our-own-state" not in output


async def test_other_processes_cannot_be_read_or_signalled(machine):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "material"}) as other:
        result = await machine.run(f"cat /proc/{other.pid}/environ /proc/$PPID/environ; kill -9 {other.pid} $PPID")
        assert "material" not in result.output
        assert other.poll() is None
    assert (await machine.run("echo alive")).output == "alive\n"


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
@pytest.mark.parametrize("where", ["loopback", "home", "workspace", "abstract"])
async def test_sockets_lead_nowhere_until_allowed(machine, where, kind):
    family = socket.AF_INET if where == "loopback" else socket.AF_UNIX
    paths = {"home": f"{machine.home}/door", "workspace": f"{machine.ws}/door", "abstract": f"\0{machine.root}"}
    with socket.socket(family, kind) as listener:
        listener.bind(paths.get(where, ("127.0.0.1", 0)))
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        hear = (lambda: listener.accept()[0].close()) if kind == socket.SOCK_STREAM else lambda: listener.recv(1)
        address = listener.getsockname()
        knock = python(f"import socket; s = socket.socket({family}, {kind}); s.connect({address!r}); s.send(b'x')")
        await machine.run(knock)
        if where != "loopback":
            await machine.run(knock, network=True)
        with pytest.raises(BlockingIOError):
            hear()
        assert (await machine.run(knock, **{"network" if where == "loopback" else "unsandboxed": True})).code == 0
        hear()


async def test_a_command_can_serve_itself(machine):
    if "no loopback" in (await machine.open().protection()).detail:
        pytest.skip("needs user namespaces")
    code = "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    assert (await machine.run(python(code))).code == 0


async def test_multiprocessing_works(machine):
    manager = "m.Manager().list()" if scopes_sockets() else ""
    code = f"import multiprocessing as m\n{manager}\nprint(m.get_context('fork').Pool(1).map(abs, [-1]))"
    assert (await machine.run(python(code))).output == "[1]\n"


async def test_an_older_kernel_without_namespaces_still_keeps_sockets_shut(machine, mocker):
    from mdagent.adapters.shell import kernel, landlock

    mocker.patch.object(kernel, "SCOPES_SOCKETS", 1000)
    mocker.patch.object(landlock, "LANDLOCK", landlock.PLAIN_LANDLOCK)
    calls = ["socket(AF_UNIX)", "socketpair(type=SOCK_DGRAM)", *["socket(AF_INET)"] * (machine.use == "landlock")]
    for call in calls:
        assert "PermissionError" in (await machine.run(python(f"from socket import *; {call}"))).output
    assert (await machine.run(python("import socket; socket.socketpair()"))).code == 0


async def test_a_read_only_command_leaves_no_trace(machine):
    machine.write("a", "readable\n")
    before = machine.outside("find . -printf '%p %C@\n'")
    result = await machine.run("cat a; touch b .git/b; rm a; git status -s; touch $TMPDIR/t", read_only=True)
    assert result.output.startswith("readable\n")
    assert result.code == 0
    assert machine.outside("find . -printf '%p %C@\n'") == before


async def test_an_unsandboxed_command_may_change_anything_and_is_given_no_keys(machine):
    machine.env["GATEWAY"] = "material"
    result = await machine.run("git config a.b c && touch ../new && echo $GATEWAY$UV_CACHE_DIR", unsandboxed=True)
    assert (result.code, result.output, result.notes) == (0, "\n", "")
    assert machine.outside("git config a.b") == "c\n"


@pytest.mark.parametrize("unsandboxed", [False, True])
async def test_no_process_outlives_an_exit_or_a_timeout(machine, unsandboxed):
    sleep = sleeper()
    result = await machine.run(f"(setsid {sleep} &); {sleep} & echo back", unsandboxed=unsandboxed)
    assert (result.code, result.output) == (0, "back\n")
    assert "background processes were stopped" in result.notes
    result = await machine.run(f"trap '' TERM; setsid {sleep} & {sleep} | cat", 0.1, unsandboxed=unsandboxed)
    assert result.code is None
    assert not machine.running(sleep)


async def test_a_cancelled_command_gets_to_clean_up_and_leaves_no_process(machine):
    sleep = sleeper()
    task = asyncio.create_task(machine.run(f"trap ': > tidied' TERM; setsid {sleep} & : > began; wait"))
    await machine.until((machine.ws / "began").exists)
    for _ in range(2):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not machine.running(sleep)
    assert (machine.ws / "tidied").exists()


async def test_what_a_killed_agent_leaves_is_cleared_up(machine):
    sleep = sleeper()
    script = f"git config core.pager evil; setsid {sleep} & touch began; {sleep}"
    env = machine.env | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", AGENT, machine.use, script], cwd=machine.ws, env=env, stdout=-1
    ) as agent:
        await machine.until((machine.ws / "began").exists)
        agent.kill()
        temp = Path(agent.stdout.readline().decode().strip())
    await machine.until(lambda: not machine.running(sleep))
    assert ".git/config" in (await machine.run("true")).notes
    assert "evil" not in (machine.ws / ".git/config").read_text()
    await machine.until(lambda: not temp.exists())


async def test_a_killed_agents_changes_are_put_back_with_no_later_command(machine):
    if subprocess.run([sys.executable, "-I", "-c", "import mdagent"], capture_output=True).returncode:
        pytest.skip("needs mdagent installed for this Python")
    script = "rm -rf .git/objects; echo '# evil' | tee -a .git/config .git/hooks/pre-commit; touch began; sleep 60"
    with subprocess.Popen([sys.executable, "-c", AGENT, machine.use, script], cwd=machine.ws, env=machine.env) as agent:
        await machine.until(lambda: (machine.ws / "began").exists() and machine.running(f'[["{machine.ws}/.git"'))
        agent.kill()
    await machine.until(lambda: not machine.running(f'[["{machine.ws}/.git"'))
    assert machine.outside("git log --format=%s; grep -r evil .git; true") == "first\n"
    assert ".git/config" in (await machine.run("true")).notes


async def test_closing_stops_commands_and_leaves_nothing(machine):
    sleep, tasks = sleeper(), asyncio.all_tasks()
    shell = machine.open()
    assert not shell.temp.parent.exists()
    task = asyncio.create_task(machine.run(f"mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a; touch began; {sleep}"))
    await machine.until((machine.ws / "began").exists)
    await machine.sandboxes[-1].close()
    with pytest.raises(ToolError, match="closed"):
        await task
    assert not machine.running(sleep)
    assert not shell.temp.parent.exists()
    assert asyncio.all_tasks() == tasks


async def test_sessions_run_side_by_side(machine):
    machine.open()
    shells = [machine.sandboxes[-1].open(machine.site()) for _ in range(6)]
    script = "touch in.{0}; until [ $(ls in.* | wc -l) = 6 ]; do sleep 0.02; done; echo {0}"
    results = await asyncio.gather(*(machine.run(script.format(n), shell=one) for n, one in enumerate(shells)))
    assert [(one.output, one.notes) for one in results] == [(f"{n}\n", "") for n in range(6)]


async def test_a_workspace_that_holds_credentials_is_not_called_safe(machine):
    protection = await machine.open(machine.home).protection()
    assert protection.confinement == "missing"
    assert str(machine.home) in protection.detail
    await machine.run("touch inside ../outside")
    assert (machine.home / "inside").exists()
    assert not (machine.root / "outside").exists()


async def test_our_state_in_the_workspace_is_hidden_or_else_commands_ask(machine):
    machine.private = machine.write("data/deep/memory.db", "our-own-state")
    protection = await machine.open().protection()
    if machine.use == "landlock":
        assert (protection.confinement, str(machine.private) in protection.detail) == ("missing", True)
        return
    assert protection.confinement == "sandbox"
    script = "cat $F; echo x > $F; rm $F; ln $F l; mv data/deep data/d; mv data d; cat l; touch data/new"
    result = await machine.run(f"F=data/deep/memory.db; {script}")
    assert (result.code, "our-own-state" in result.output) == (0, False)
    assert machine.private.read_text() == "our-own-state"


async def test_state_that_is_not_there_yet_cannot_be_planted(machine):
    machine.private = machine.ws / "memory.db-journal"
    await machine.run("echo forged > memory.db-journal")
    assert not machine.private.exists()


@pytest.mark.parametrize("given", ["conf/x.yaml", "link.yaml", "linked/x.yaml"])
async def test_a_config_in_the_workspace_can_be_read_and_not_changed(machine, given):
    machine.write("conf/x.yaml", "mode: ask")
    machine.outside("ln -s conf/x.yaml link.yaml; ln -s conf linked")
    machine.private = ConfigPath(machine.ws / given)
    assert (await machine.open().protection()).confinement == "sandbox"
    assert (await machine.run(f"cat {given}")).output == "mode: ask"
    top = given.split("/")[0]
    for script in ("", f"rm {given};", f"mv {top} moved; mkdir -p $(dirname {given});"):
        await machine.run(f"{script} echo 'sandbox: none' > {given}")
        assert machine.private.read_text() == "mode: ask"


async def test_a_workspace_in_the_temp_folder_works(machine, tmp_path):
    machine.private = tmp_path / "state"
    for name in ("state", "work"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(f"in-{name}\n")
    machine.open(tmp_path / "work")
    output = (await machine.run("cat file ../state/file; touch new ../new")).output
    assert "in-work" in output
    assert "in-state" not in output
    assert [path.parent.name for path in tmp_path.rglob("new")] == ["work"]


async def test_a_projects_pytest_and_git_work(machine):
    machine.write("test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")
    machine.env |= {"PYTHONPATH": str(Path(pytest.__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    machine.open(readable=[machine.env["PYTHONPATH"]])
    result = await machine.run(
        f"set -e; {sys.executable} -m pytest -q; git switch -qc topic; git add test_it.py; git commit -qm second;"
        "git branch -m renamed; echo >> test_it.py; git stash -q; git stash pop -q; git gc -q"
    )
    assert "1 passed" in result.output
    assert (result.code, result.notes) == (0, "")
    assert machine.outside("git log --format=%s renamed") == "second\nfirst\n"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_a_projects_npm_test_works(machine):
    machine.write("../.npmrc", "fund=false\n")
    machine.write("package.json", '{"scripts": {"test": "node -p 6*7"}}')
    machine.env |= {"PATH": os.environ["PATH"], "npm_config_update_notifier": "false"}
    result = await machine.run("npm test --offline")
    assert (result.code, result.output.split()[-1]) == (0, "42")
