"""A glob, read the same way whichever program does the search."""

import re
from dataclasses import dataclass

from mdagent.ports.errors import ToolError

_MAX_LENGTH = 1000
_MAX_CHOICES = 100
_TOKEN = r"(?s)\\.|\[[!^]?+.[^\]]*\]|\*+|."


@dataclass(frozen=True, slots=True)
class Glob:
    outlines: tuple[str, ...]  # looser globs of whole paths, with only stars in them, which programs read alike
    regex: re.Pattern[bytes]


def parse_glob(text: str) -> Glob:
    """One with no slash matches at any depth. A leading `!` turns it round."""
    if len(text) > _MAX_LENGTH or "\0" in text:
        raise ToolError("That is not a valid glob. Use one such as *.py or src/**/*.ts.")
    choices = []
    for choice in _expand(text.removeprefix("!") or "*"):
        if choice.startswith("/") or ".." in choice.split("/"):
            raise ToolError("A glob is relative to `path`, and stays inside it. Put the folder in `path`.")
        whole = ("" if "/" in choice.rstrip("/") else "**/") + choice + "**" * choice.endswith("/")
        choices.append(re.sub(r"(\*\*/)+", "**/", "/".join(part for part in whole.split("/") if part not in ("", "."))))
    source = "|".join(map(_translate, choices))
    try:
        if text.startswith("!"):
            return Glob(("**/*",), re.compile(rf"(?s)(?!(?:{source})(?:/|\Z)).*".encode()))
        return Glob(tuple(map(_outline, choices)), re.compile(f"(?s){source}".encode()))
    except re.error as error:
        raise ToolError(f"That is not a valid glob: {error.msg}.") from None


def _expand(text: str) -> list[str]:
    pending, done = [text], []
    while pending:
        one = pending.pop()
        if braces := re.search(r"(?<!\\)\{([^{}]*)\}", one):
            pending += [one[: braces.start()] + choice + one[braces.end() :] for choice in braces[1].split(",")]
        else:
            done.append(one)
        if len(pending) + len(done) > _MAX_CHOICES:
            raise ToolError(f"The glob has over {_MAX_CHOICES} alternatives. Use a simpler one.")
    return done


def _outline(glob: str) -> str:
    def loosened(segment: str) -> str:
        tokens = (token if re.fullmatch(r"[\w.-]", token) else "*" for token in re.findall(_TOKEN, segment))
        return re.sub(r"\*+", "*", "".join(tokens))

    return "/".join(segment if segment == "**" else loosened(segment) for segment in glob.split("/"))


def _translate(glob: str) -> str:
    *folders, name = glob.split("/")
    above = "".join("(?:[^/]+/)*" if folder == "**" else f"{_segment(folder)}/" for folder in folders)
    return above + (".+" if name == "**" else _segment(name))


def _segment(glob: str) -> str:
    runs = [""]
    for token in re.findall(_TOKEN, glob):
        if token.startswith("*"):
            runs.append("")
        elif token == "?":
            runs[-1] += r"[^/\x80-\xbf][\x80-\xbf]*"  # one character of UTF-8
        elif token.startswith("[") and len(token) > 1:
            is_negated = token[1] in "!^"
            members = "-".join(map(re.escape, token[1 + is_negated : -1].split("-")))
            runs[-1] += f"(?!/)[{'^' * is_negated}{members}]"
        else:
            runs[-1] += re.escape(token[-1])
    # Atomic groups keep a run of stars from backtracking without end.
    middle = "".join(f"(?>[^/]*?{run})" for run in runs[1:-1])
    return runs[0] + (f"{middle}[^/]*{runs[-1]}" if runs[1:] else "")
