import asyncio
import os
import shutil
import subprocess

import pytest

from mdagent.adapters.tools import search
from mdagent.adapters.tools.workspace import workspace_tools
from mdagent.ports.errors import ToolError

GIT, SLEEP = shutil.which("git"), shutil.which("sleep")
NOTHING = "Nothing was found. Ignored, secret and binary files are skipped."


def git(folder, *arguments):
    subprocess.run([GIT, "-C", folder, *arguments], check=True, capture_output=True)


@pytest.fixture(params=["rg", "git"], autouse=True)
def program(request, tmp_path, monkeypatch):
    """The only one on PATH."""
    link = tmp_path / "bin" / request.param
    link.parent.mkdir()
    link.symlink_to(shutil.which(request.param) or pytest.skip(f"{request.param} is not installed"))
    monkeypatch.setenv("PATH", str(link.parent))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return link


def script(path, text):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("is_repository", [True, False])
async def test_ignored_secret_private_and_linked_files_are_skipped(session, ws, put, is_repository):
    if is_repository:
        git(ws, "init")
    for name in (
        "src/a.py",
        "src/made.py",
        "src/gen/b.py",
        "dist/b.py",
        ".env",
        ".ssh/x.py",
        "state/x.py",
        "../out/x.py",
    ):
        put(name, "needle\n")
    put(".gitignore", "dist/\nmade.py\n/src/gen\n")
    (ws / "link.py").symlink_to("../out/x.py")
    (ws / "out").symlink_to("../out")
    session.tools = workspace_tools([ws], private=[ws / "state"])
    for glob in ("*.py", "**/*.py", "src/**", "{src,dist}/*"):
        assert await session.search_files(pattern="ne+dle", glob=glob) == "src/a.py:1:needle"
        assert await session.find_files(glob=glob) == "src/a.py"
    assert await session.search_files(pattern="needle", glob="*") == "src/a.py:1:needle"
    assert await session.search_files(pattern="needle", path="src") == "src/a.py:1:needle"
    assert await session.find_files(glob="*", path="src") == "src/a.py"
    assert await session.find_files(glob="*") == ".gitignore\nsrc/a.py"
    assert await session.search_files(pattern="needle", glob=".env") == NOTHING
    with pytest.raises(ToolError, match="secrets"):
        await session.search_files(pattern="needle", path=".env")


async def test_an_ignored_path_is_searched_when_it_is_named(session, put):
    put(".gitignore", "dist/\n")
    put("dist/[id].js", "needle\n")
    for path in ("dist", "dist/[id].js"):
        assert await session.search_files(pattern="needle", path=path) == "dist/[id].js:1:needle"


async def test_a_repository_has_its_own_rules_and_inner_ones_are_entered(session, ws, put):
    put("../.gitignore", "*\n")
    for name in ("a.py", "local.py", "vendor/lib/b.py"):
        put(name, "needle\n")
    git(ws, "init")
    git(ws / "vendor/lib", "init")
    put(".git/info/exclude", "local.py\n")
    assert await session.find_files(glob="*.py") == "a.py\nvendor/lib/b.py"
    assert await session.find_files(glob="vendor/lib/*.py") == "vendor/lib/b.py"
    assert await session.search_files(pattern="needle") == "a.py:1:needle\nvendor/lib/b.py:1:needle"


async def test_globs(session, ws, put):
    names = ["a.py", "b.ts", "src/c.py", "src/d/e.tsx", "src/é.py", "srcs/f.py", ".hidden/g.py"]
    for name in names:
        put(name)
    for glob, expected in {
        "*.{ts,tsx}": ["b.ts", "src/d/e.tsx"],
        "src/*.py": ["src/c.py", "src/é.py"],
        "src/?.py": ["src/c.py", "src/é.py"],
        "./*.py": ["a.py"],
        f"{ws}/src/**/*.tsx": ["src/d/e.tsx"],
        "d/": ["src/d/e.tsx"],
        "[a-c].*": ["a.py", "b.ts", "src/c.py"],
        "**/d/**": ["src/d/e.tsx"],
        "src/*": ["src/c.py", "src/é.py"],
        "é.*": ["src/é.py"],
        "[a\n{": [NOTHING],
        "g.py": [".hidden/g.py"],
        "!*.py": ["b.ts", "src/d/e.tsx"],
        "*a" * 30 + "b": [NOTHING],
    }.items():
        assert (glob, (await session.find_files(glob=glob)).splitlines()) == (glob, expected)
    for glob in ("../*", "/etc/*", "[z-a]", "{a,b}" * 20):
        with pytest.raises(ToolError, match="glob"):
            await session.find_files(glob=glob)


async def test_patterns_and_globs_are_never_options(session, put):
    put("--version", "--help $(x)\n")
    assert await session.search_files(pattern="--help", glob="--version") == "--version:1:--help $(x)"
    assert await session.search_files(pattern=r"\$\(x", path="--version") == "--version:1:--help $(x)"
    for pattern in ("(", "a\nb", "\0"):
        with pytest.raises(ToolError, match="pattern"):
            await session.search_files(pattern=pattern)


async def test_odd_content_is_shown_as_bounded_text(session, put):
    put("binary", b"\0needle 1\n")
    put("crlf", b"NEEDLE 2\r\n")
    put("latin", b"caf\xe9 needle 3\n")
    put("long", "needle 4" + "x" * 2_000_000 + "5\n")
    assert (await session.search_files(pattern=r"(?i)needle .*\d$")).splitlines() == [
        "crlf:1:NEEDLE 2",
        "latin:1:caf\ufffd needle 3",
        f"long:1:needle 4{'x' * 292}…",
    ]


async def test_results_are_capped(session, put):
    put("f", "needle\n" * 500_000)
    lines = (await session.search_files(pattern="needle")).splitlines()
    assert lines == [*(f"f:{n}:needle" for n in range(1, 201)), "[There are more. Narrow the search.]"]


async def test_nothing_that_the_workspace_configures_is_run(session, ws, put, program, monkeypatch):
    git(ws, "init")
    put("f", "needle\n")
    git(ws, "add", "f")
    put(".gitattributes", "* diff=trap filter=trap\n")
    for name in ("trap", "rg", "git"):
        script(ws / name, f": > {ws}/sprung")
    for key in ("core.fsmonitor", "core.pager", "pager.grep", "diff.trap.textconv", "filter.trap.clean"):
        git(ws, "config", key, str(ws / "trap"))
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(put("rgrc", f"--pre={ws}/trap\n")))
    monkeypatch.setenv("PATH", f".::{ws}:{program.parent}")
    monkeypatch.chdir(ws)
    assert await session.search_files(pattern="^needle") == "f:1:needle"
    assert await session.find_files(glob="f") == "f"
    assert not (ws / "sprung").exists()


async def test_the_child_has_no_secrets_and_ends_on_cancel_or_timeout(session, ws, program, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    report = ws / "report"
    script(program, f'echo "$$ $SOME_API_KEY" > {report}; exec {SLEEP} 60')
    task = asyncio.create_task(session.search_files(pattern="x"))
    while not (report.exists() and report.read_text()):
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    (pid,) = report.read_text().split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
    monkeypatch.setattr(search, "TIMEOUT", 0.05)
    assert "Stopped after" in await session.search_files(pattern="x")


async def test_with_neither_program_the_model_is_told(session, program):
    program.unlink()
    with pytest.raises(ToolError, match="needs ripgrep or git"):
        await session.find_files(glob="*")
