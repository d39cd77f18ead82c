import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(
        r"`((?:domain|ports|adapters|entrypoints|tests)/[\w/.]*)`", (ROOT / "architecture.md").read_text()
    )
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_the_readmes_agent_and_program_run(user):
    readme = (ROOT / "README.md").read_text()
    user.write(".agents/reviewer/AGENT.md", re.search(r"```markdown\n(.*?)```", readme, re.DOTALL)[1])
    assert user.mdagent("check", "--strict", "reviewer").returncode == 0
    done = user.run(sys.executable, "-c", re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    assert (done.stdout, done.stderr) == ("ok", "")
    assert "Hard rules" in user.server.last.system
