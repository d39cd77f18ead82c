"""Known secrets stay out of what is stored, shown and sent."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mdagent.ports.errors import ToolError
from mdagent.ports.messages import Json, well_formed
from mdagent.ports.tools import Diff

MASK = "<secret masked by mdagent>"
_CUT = "…"  # what a tool puts where it cuts a line
_SHORTEST_PIECE = 4


def masked(text: str, secrets: Collection[str], *, unfinished: bool = False) -> str:
    """Also masks the piece of a secret that is left at a cut, or at the end of text that is still being written."""
    longest_first = sorted(secrets, key=len, reverse=True)  # one may hold another
    for secret in longest_first:
        text = text.replace(secret, MASK)
    if secrets and (unfinished or _CUT in text):
        pieces, backwards = text.split(_CUT), [secret[::-1] for secret in longest_first]
        for at, piece in enumerate(pieces):
            if (unfinished or at < len(pieces) - 1) and (size := _overlap(piece, longest_first)):
                piece = piece[:-size] + MASK
            if at and (size := _overlap(piece[::-1], backwards)):
                piece = MASK + piece[size:]
            pieces[at] = piece
        text = _CUT.join(pieces)
    return well_formed(text)


def masked_diffs(diffs: Sequence[Diff], secrets: Collection[str]) -> tuple[Diff, ...]:
    return tuple(
        replace(diff, old=diff.old and masked(diff.old, secrets), new=masked(diff.new, secrets)) for diff in diffs
    )


def refuse_masks(arguments: Json) -> None:
    """Written back, a mask would take the place of the user's real secret."""
    if MASK in str(arguments):
        raise ToolError(f"Refused: {MASK} stands for a value that you cannot see. Change only the text around it.")


def _overlap(text: str, secrets: Sequence[str]) -> int:
    """The length of the longest start of a secret that the text ends with."""
    longest = 0
    for secret in secrets:
        start = secret[:_SHORTEST_PIECE]
        at = text.find(start, -len(secret))
        while at >= 0 and not secret.startswith(text[at:]):
            at = text.find(start, at + 1)
        longest = max(longest, len(text) - at if at >= 0 else 0)
    return longest
