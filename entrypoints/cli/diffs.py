"""A diff in colour."""

from difflib import unified_diff

from rich.text import Text

from mdagent.entrypoints.cli.text import harmless
from mdagent.ports.tools import Diff

_STYLES = {"+": "green", "-": "red"}


def render_diff(diff: Diff, limit: int | None = None) -> Text:
    changes = list(unified_diff((diff.old or "").splitlines(), diff.new.splitlines(), lineterm=""))[3:]
    lines = [Text(f"  {'…' if line[:2] == '@@' else harmless(line)}", _STYLES.get(line[0], "dim")) for line in changes]
    if limit and len(lines) > limit:
        lines[limit:] = [Text(f"  … {len(lines) - limit} more lines", "dim")]
    return Text("\n").join(lines)
