"""What saying "always" to a command covers. In doubt, less."""

import re

# Their arguments are files and text, not subcommands or programs.
_PLAIN = frozenset(
    {"cat", "cd", "cut", "diff", "du", "echo", "file", "grep", "head", "ls", "mkdir", "mypy", "printf", "pwd", "pytest"}
    | {"sleep", "stat", "tail", "touch", "tr", "true", "wc", "which"}
)
# Their next word is a victim, or another program.
_EXACT = frozenset(
    {"awk", "bash", "builtin", "chmod", "chown", "command", "cp", "dash", "dd", "doas", "env", "eval", "exec", "find"}
    | {
        "kill",
        "ln",
        "mv",
        "nice",
        "nohup",
        "rm",
        "rsync",
        "scp",
        "sed",
        "setsid",
        "sh",
        "ssh",
        "stdbuf",
        "sudo",
        "time",
    }
    | {"timeout", "watch", "xargs", "zsh", "if", "then", "else", "elif", "for", "while", "until", "do", "coproc"}
)
_RUNNERS = frozenset({"run", "exec", "dlx", "x", "-m"})  # `uv run pytest` is about pytest
_OPAQUE = re.compile(r"[$`<>(){}\\#!]")  # substitutions, redirects, escapes: only a shell can say what these do
_TOKEN = re.compile(r"""[ \t]+|(?P<joint>[|&;\n]+)|(?P<word>(?:[^ \t\n'"|&;]+|'[^']*'|"[^"]*")++)|(?P<stray>.)""")
_NAME = re.compile(r"[a-z][\w:.-]*")


def command_rules(command: str) -> list[str]:
    """One rule for each simple command in it: the program and its subcommand, or else the exact words."""
    plain = re.sub(r"(?<= )2>(&1|/dev/null)(?![^ \n|&;])", "", command)
    tokens = list(_TOKEN.finditer(plain))
    if _OPAQUE.search(plain) or any(token["stray"] for token in tokens):
        return [f"exactly {command}"]
    segments: list[list[str]] = [[]]
    for token in tokens:
        if token["joint"]:
            segments.append([])
        elif token["word"]:
            segments[-1].append(token["word"])
    return list(dict.fromkeys(_rule(words) for words in segments if words)) or [f"exactly {command}"]


def _rule(words: list[str]) -> str:
    program, *rest = words
    name = program.rpartition("/")[2]
    if name in _PLAIN and name == program:
        return program
    if name not in _EXACT and re.fullmatch(r"[\w./+-]+", program):
        if not rest:
            return program
        if rest[0] in _RUNNERS:
            if rest[1:] and _NAME.fullmatch(rest[1]) and not (inner := _rule(rest[1:])).startswith("exactly "):
                return f"{program} {rest[0]} {inner}"
        elif _NAME.fullmatch(rest[0]):
            return f"{program} {rest[0]}"
    return f"exactly {' '.join(words)}"
