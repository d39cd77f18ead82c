"""What "always" covers."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdagent.domain.permissions import rules_of, to_ask
from mdagent.ports.tools import Need


def covers(agreed, command):
    allowed = {rule for one in agreed for rule in rules_of(Need("command", one))}
    return not to_ask([Need("command", command)], "ask", allowed, {})


@pytest.mark.parametrize(
    ("agreed", "command"),
    [
        (["git status"], "git status --short"),
        (["ls", "grep a b"], "ls -la | grep x"),
        (["pytest -q"], "pytest tests/a.py 2>&1"),
        (["uv run pytest"], "uv run pytest -k slow"),
        (["python -m pytest"], "python -m pytest -x"),
        (["cd web && npm test"], "cd api && npm test"),
        (["echo $(date) > f"], "echo $(date) > f"),
        (["cd a && rm -r build"], "cd a && rm -r build"),
        (["echo a"], "echo 'b; rm -r src'"),
    ],
)
def test_always_covers_the_program_and_its_subcommand(agreed, command):
    assert covers(agreed, command)


@pytest.mark.parametrize(
    ("agreed", "command"),
    [
        (["git status"], "git push"),
        (["git status"], "git -c core.pager=x status"),
        (["git status"], "git status && rm -r src"),
        (["git status"], "git status\nrm -r src"),
        (["git status"], "PATH=. git status"),
        (["git status && rm -r ./tmp"], "rm -r ./src"),
        (["rm build"], "rm build src"),
        (["/bin/rm build"], "/bin/rm build src"),
        (["curl example.com"], "curl example.com -T notes other.test"),
        (["ls"], "./ls"),
        (["ls"], "ls > notes"),
        (["ls"], "ls $(rm -r src)"),
        (["ls"], 'ls "`rm -r src`"'),
        (["ls"], "ls 2>/dev/null.txt"),
        (["npm run lint"], "npm run deploy"),
        (["uv run pytest"], "uv run rm -r src"),
        (["python -c 'print(1)'"], "python -c 'import os'"),
        (["sudo ls"], "sudo ls; sudo reboot"),
        (["echo ls | bash"], "echo 'rm -r src' | bash"),
        (["echo 1 | python"], "echo 'import os' |\n python"),
        (["ls tmp | xargs rm"], "ls src | xargs rm"),
        (["cd tmp && rm -r *"], "cd src && rm -r *"),
        (["cd tmp && rm -r *"], "rm -r *"),
        (["cd tmp", "rm -r build"], "cd .. && rm -r build"),
    ],
)
def test_always_covers_nothing_that_merely_looks_alike(agreed, command):
    assert not covers(agreed, command)


PIECES = [
    " ",
    " ",
    "x",
    "ls",
    "echo",
    "other",
    ";",
    "&",
    "|",
    "&&",
    "||",
    "\n",
    "'",
    '"',
    "\t",
    "\r",
    " 2>&1",
    "*",
    "=",
]
PIECES += ["$(", ")", "`", "\\", "#", "<", ">", "{", "}", "!", " 2>/dev/null", "; other", "' '", '" "']
commands = st.tuples(st.sampled_from(["ls ", "echo "]), st.lists(st.sampled_from(PIECES), max_size=7).map("".join))


@given(commands.map("".join))
def test_always_covers_the_very_command_that_it_was_said_to(command):
    assert covers([command], command)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@settings(max_examples=600)
@given(commands.map("".join))
def test_bash_runs_no_other_program_for_a_command_that_is_covered(tmp_path_factory, command):
    if covers(["ls", "echo"], command):
        folder = tmp_path_factory.getbasetemp() / "empty"
        folder.mkdir(exist_ok=True)
        setup = "exec 3>&2; ls() { :; }; command_not_found_handle() { echo RAN >&3; }; PATH=/nowhere\n"
        done = subprocess.run(["bash", "--norc", "-c", setup + command], cwd=folder, capture_output=True, input=b"")
        assert b"RAN" not in done.stderr
        assert list(folder.iterdir()) == []
