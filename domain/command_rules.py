"""What saying "always" to a command covers. In doubt, less."""

import re

# Their arguments are files and text, not subcommands or programs.
_PLAIN = (
    "cat", "cd", "cut", "diff", "du", "echo", "file", "grep", "head", "ls", "mkdir", "mypy", "printf", "pwd", "pytest",
    "sleep", "stat", "tail", "touch", "tr", "true", "wc", "which",
)  # fmt: skip
# Their next word is a victim, a host or another program.
_EXACT = (
    "awk", "bash", "builtin", "chgrp", "chmod", "chown", "command", "coproc", "cp", "curl", "dash", "dd", "do", "doas",
    "elif", "else", "env", "eval", "exec", "find", "for", "if", "install", "kill", "killall", "ln", "mv", "nc", "nice",
    "nohup", "pkill", "pushd", "rm", "rmdir", "rsync", "scp", "sed", "setsid", "sh", "shred", "source", "ssh", "stdbuf",
    "su", "sudo", "tar", "tee", "then", "time", "timeout", "truncate", "unlink", "until", "watch", "wget", "while",
    "xargs", "zsh",
)  # fmt: skip
_RUNNERS = ("run", "exec", "dlx", "x", "-m")  # `uv run pytest` is about pytest
_OPAQUE = r"[$`<>(){}\\#!]"  # substitutions, redirects, escapes: only a shell can say what these do
_TOKEN = r"""[ \t]+|(?P<joint>[|&;\n]+)|(?P<word>(?:[^ \t\n'"|&;]+|'[^']*'|"[^"]*")++)|(?P<stray>.)"""
_NAME = r"[a-z][\w:.-]*"


def command_rules(command: str) -> list[str]:
    """One rule for each simple command in it: the program and its subcommand, or else the exact words."""
    whole = f"exactly {command}"
    plain = re.sub(r"(?<= )2>(&1|/dev/null)(?![^ \n|&;])", "", command)
    tokens = list(re.finditer(_TOKEN, plain))
    if re.search(_OPAQUE, plain) or any(token["stray"] for token in tokens):
        return [whole]
    segments: list[tuple[bool, list[str]]] = [(False, [])]  # whether a pipe feeds it, and its words
    for token in tokens:
        if token["word"]:
            segments[-1][1].append(token["word"])
        elif token["joint"] and segments[-1][1]:
            segments.append(("|" in token["joint"].replace("||", ""), []))
    rules, moved = [], False
    for fed, words in segments:
        if words:
            # The same words do something else in another folder, and `sh` or `python` does whatever it is fed.
            rule = _rule(words)
            is_exact, reads_orders = rule.startswith("exactly "), fed and words[0] not in _PLAIN
            rules.append(whole if reads_orders or (moved and is_exact) else rule)
            moved |= words[0] in ("cd", "pushd")
    return list(dict.fromkeys(rules)) or [whole]


def _rule(words: list[str]) -> str:
    program, *rest = words
    if program in _PLAIN:
        return program
    if program.rpartition("/")[2] not in _EXACT and re.fullmatch(r"[\w./+-]+", program):
        if not rest:
            return program
        if rest[0] in _RUNNERS:
            named = rest[1:] and re.fullmatch(_NAME, rest[1])
            if named and not (inner := _rule(rest[1:9])).startswith("exactly "):
                return f"{program} {rest[0]} {inner}"
        elif re.fullmatch(_NAME, rest[0]):
            return f"{program} {rest[0]}"
    return f"exactly {' '.join(words)}"
