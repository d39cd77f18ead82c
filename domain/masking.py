"""Known secrets stay out of what is stored, shown and sent."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mdagent.ports.errors import ToolError
from mdagent.ports.messages import Json, well_formed
from mdagent.ports.tools import Diff

MASK = "<secret masked by mdagent>"


def masked(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # one may hold another
        text = text.replace(secret, MASK)
    return well_formed(text)


def masked_diffs(diffs: Sequence[Diff], secrets: Collection[str]) -> tuple[Diff, ...]:
    return tuple(
        replace(diff, old=diff.old and masked(diff.old, secrets), new=masked(diff.new, secrets)) for diff in diffs
    )


def refuse_masks(arguments: Json) -> None:
    """Written back, a mask would take the place of the user's real secret."""
    if MASK in str(arguments):
        raise ToolError(f"Refused: {MASK} stands for a value that you cannot see. Change only the text around it.")
