"""The example plugin, and the examples in the docs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mdagent.entrypoints.settings import Config, LimitSettings
from support.model_server import Say, call

ROOT = Path(__file__).resolve().parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_an_installed_package_adds_a_provider_a_store_and_a_tool(user, tmp_path):
    source = shutil.copytree(ROOT / "examples/plugin", tmp_path / "source")
    pip = ["uv", "pip", "install", "--python", sys.executable] if shutil.which("uv") else ["pip", "install"]
    subprocess.run([*pip, "--quiet", "--no-deps", "--target", tmp_path / "site", source], check=True, cwd=tmp_path)
    user.env |= {"PYTHONPATH": str(tmp_path / "site"), "MDAGENT_CONFIG": str(source / "config.yaml")}

    first, second = user.mdagent("run", "a big red door"), user.mdagent("run", "--continue", "so be")
    assert (first.stdout, second.stdout) == ("Words: 3\n", "Words: 2\n"), first.stderr
    lines = [json.loads(line) for line in (user.home / "plugin-prompts.log").read_text().splitlines()]
    assert [line["prompt"] for line in lines] == ["a big red door", "so be"]
    assert lines[0]["session"] == lines[1]["session"]

    user.configure(memory={"use": "audit"})
    wrong = user.mdagent("run", "--config", user.state / "config.yaml", "hi")
    assert (wrong.returncode, "Did you mean 'audited'?" in wrong.stderr) == (2, True)


@pytest.mark.parametrize(
    ("number", "script", "printed"),
    [
        (0, [call("weather", city="Oslo"), Say("Wear a coat.")], "Wear a coat.\n"),
        (1, [call("list_dir"), Say("It is empty.")], "[list_dir]\nIt is empty."),
        (2, [Say("Looked."), Say('{"risky": false, "reason": "Docs only."}')], "False Docs only.\n"),
        (3, [], ""),
        (4, [call("write_file", path="notes.md", content="Hi"), Say("Done.")], "Allowing write_file\ncompleted\n"),
        (5, [], ""),
    ],
)
def test_the_programs_on_the_embedding_page_run(host, number, script, printed):
    host.server.script = script
    done = host.run(sys.executable, "-W", "error::UserWarning", "-c", blocks("embedding.md", "python")[number])
    assert (done.stdout, done.stderr) == (printed, "")


def test_a_strict_type_checker_accepts_them_and_finds_a_mistake(tmp_path):
    programs = [*blocks("embedding.md", "python"), (ROOT / "examples/plugin/mdagent_example_plugin.py").read_text()]
    programs.append("import mdagent\ndef show(event: mdagent.StreamEvent) -> None:\n    event.reason\n")
    for number, program in enumerate(programs):
        (tmp_path / f"program{number}.py").write_text(program)
    cache = ROOT / ".mypy_cache" / "hosts"
    mypy = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "--cache-dir", cache, "."]
    found = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True).stdout
    assert {line.partition(": ")[0] for line in found.splitlines()} == {f"program{len(programs) - 1}.py:3"}, found


def test_the_config_on_the_configuration_page_runs(user):
    user.configure()
    (user.state / "config.yaml").write_text(blocks("configuration.md", "yaml")[0])
    done = user.mdagent("run", "hi")
    assert (done.stdout, done.stderr) == ("ok\n", "")
    assert (user.server.last.wire, user.server.last.body["output_config"]) == ("anthropic", {"effort": "high"})


def test_the_tool_on_the_configuration_page_runs(user):
    user.configure()
    (user.state / "config.yaml").write_text(blocks("configuration.md", "yaml")[1])
    (user.home / "team_tools.py").write_text(blocks("configuration.md", "python")[0])
    user.env["PYTHONPATH"] = str(user.home)
    user.server.script = [call("ticket_url", number=7)]
    assert user.mdagent("run", "hi").returncode == 0
    assert user.server.last.results == ["https://tickets.example.com/7"]


def test_the_configuration_page_has_every_key():
    page = (ROOT / "docs/configuration.md").read_text()
    keys = [*Config.model_fields, *(f"limits.{key}" for key in LimitSettings.model_fields)]
    assert [key for key in keys if f"`{key}" not in page] == []
