"""Which variables and values are secret, and the environment that a command gets."""

import os
import re
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from urllib.parse import unquote

from mdagent.adapters.shell.paths import folders, inside

_SECRET_NAME = (
    r"(?i)SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(API|ACCESS|PRIVATE|AUTH|MASTER)KEY|TOKENS?(?![A-Z])|_PWD$"
    r"|(?<![A-Z])(KEYS?|PASS|AUTH|AUTHORIZATION|PAT|JWT|BEARER|COOKIE|DSN|WEBHOOK|CONNECTION_STRING)(?![A-Z])"
    r"|^(BW|OP)_SESSION|^OTEL_.*HEADERS$"
)
_HARMLESS_NAME = r"SSH_AUTH_SOCK|GIT_CONFIG_KEY_\d+"
_SETTING_NAME = (  # about a secret, and not one
    r"(?i)_(FILE|PATH|DIR|SOCK|SOCKET|NAME|USER|USERNAME|TYPE|MODE|METHOD|PROVIDER|BACKEND|HEADER|PREFIX|MODEL|HOST"
    r"|DOMAIN|REGION|ISSUER|AUDIENCE|ENDPOINT|ALGORITHM|(?<!WEBHOOK_)UR[LI])$|PUBLIC|PUBLISHABLE"
)
_URL_PASSWORD = r"://[^\s/:@]*:([^\s/]+)@|://(\w{20,})@"
_ORDINARY = (
    r"(?!.*(?i:secret|pass))([A-Z]?[a-z]{1,11}|[A-Z]{1,11})|[\d.]{1,11}[a-z]{0,2}|(.)\1*|<.*>|\$\{.*\}|\$[A-Z_]+"
    r"|(~|\.\.?)/\S*|(unix:(//)?)?/([a-z_.]{3,}|Users)/\S*"
    r"|(?i:(your|my|the|a|an|api|app|db|dev|development|test|testing|local|default|example|dummy|fake|change|replace"
    r"|me|this|here|goes|not|needed|set|secret|key|token|password|postgres|mysql|redis|minio|admin|root|user|123"
    r"|[-_. ]){1,12})"
)
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}"
_ASSIGNMENT = r"""(?m)^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*))"""
_ENV_FILE = r"(?!(.*\.)?(example|sample|template|dist)(\.env)?$)(\.env.*|.*\.env|\.dev\.vars)"
_UNATTENDED = {
    "PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "TERM": "dumb", "NO_COLOR": "1",
    "EDITOR": "false", "VISUAL": "false", "GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0", "PIP_NO_INPUT": "1", "DEBIAN_FRONTEND": "noninteractive", "PYTHONUNBUFFERED": "1",
}  # fmt: skip
_CACHES = {
    "UV_CACHE_DIR": "uv", "PIP_CACHE_DIR": "pip", "npm_config_cache": "npm", "NPM_CONFIG_CACHE": "npm",
    "YARN_CACHE_FOLDER": "yarn", "GOCACHE": "go",
}  # fmt: skip


def secret_values(env: Mapping[str, str], secret_variables: Collection[str]) -> set[str]:
    """The values worth masking. Masking a short or ordinary one would garble every file that has the same word."""
    found = set()
    for name, value in env.items():
        if name in secret_variables or (_is_secret(name) and not re.search(_SETTING_NAME, name)):
            found |= {value.strip(), *(line.strip() for line in value.splitlines() if re.search(_RANDOM, line))}
        for password in map("".join, re.findall(_URL_PASSWORD, value)):
            found |= {password, unquote(password)}
    return {value for value in found if len(value) >= 8 and not re.fullmatch(_ORDINARY, value)}


class KnownSecrets:
    """Call it for the secret values of the environment and of the workspace's `.env` files.

    A value stays known once it has been seen, so moving its file does not unmask it.
    """

    def __init__(self, env: Mapping[str, str], secret_variables: Collection[str], roots: Sequence[Path]) -> None:
        self._variables = secret_variables
        self._roots = [str(root) for root in roots]
        self._values = frozenset(secret_values(env, secret_variables))
        self._files: set[str] = set()
        self._stamps: dict[str, tuple[int, int, int]] = {}
        self._next_search = 0.0

    def __call__(self) -> frozenset[str]:
        deep = time.monotonic() >= self._next_search
        if deep:
            self._next_search = time.monotonic() + 10
        for root in self._roots:
            if self._changed(root) or deep:
                self._files.update(_env_files(root, 300 if deep else 1))
        for path in filter(self._changed, self._files):
            self._values |= self._read(path)
        return self._values

    def _changed(self, path: str) -> bool:
        try:
            status = os.stat(path)
        except OSError:
            return False
        before, self._stamps[path] = self._stamps.get(path), (status.st_ino, status.st_ctime_ns, status.st_size)
        return before != self._stamps[path]

    def _read(self, path: str) -> set[str]:
        text = ""
        # Not blocking, since some password managers serve the file as a FIFO.
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), errors="replace") as file:
            text = file.read(256_000) if S_ISREG(os.fstat(file.fileno()).st_mode) else ""
        found = set()
        for name, double, single, bare in re.findall(_ASSIGNMENT, text.removeprefix("\ufeff")):
            value = double or single or re.split(r"\s#", bare)[0].strip()
            looks_secret = re.search(_RANDOM, value) and not re.search(_SETTING_NAME, name)
            found |= secret_values({name: value}, {name} if looks_secret else self._variables)
        return found


def command_environment(
    env: Mapping[str, str], secret_variables: Collection[str], roots: Sequence[str], pass_env: Sequence[str]
) -> dict[str, str]:
    """The user's environment without its secrets or our own virtualenv, set up so that nothing waits for a person."""
    values = secret_values(env, secret_variables)
    withheld = {
        name
        for name, value in env.items()
        if name in secret_variables
        or _is_secret(name)
        or re.search(_URL_PASSWORD, value)
        or (name not in ("HOME", "PATH") and any(secret in value for secret in values))
    }
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in withheld):
        withheld.add("GIT_CONFIG_COUNT")  # git refuses to start when one of the counted values is absent
    passed = {name: value for name, value in env.items() if any(fnmatchcase(name, one) for one in pass_env)}
    kept = {"PATH": os.defpath} | {name: value for name, value in env.items() if name not in withheld}
    ours = os.path.realpath(sys.prefix)
    if sys.prefix != sys.base_prefix and not inside(ours, roots):  # one in the workspace is the project's own
        path = [one for one in kept["PATH"].split(os.pathsep) if os.path.realpath(one) != f"{ours}/bin"]
        kept["PATH"] = os.pathsep.join(path) or os.defpath
        if os.path.realpath(kept.get("VIRTUAL_ENV", "/")) == ours:
            del kept["VIRTUAL_ENV"]
    return passed | kept | _UNATTENDED | {"PWD": roots[0]}


def cache_variables(cache: str) -> dict[str, str]:
    return {name: f"{cache}/{folder}" for name, folder in _CACHES.items()}


def _is_secret(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.fullmatch(_HARMLESS_NAME, name)


def _env_files(root: str, most_folders: int) -> Iterator[str]:
    is_env_file = re.compile(_ENV_FILE).fullmatch
    for _, entries in islice(folders(root), most_folders):
        yield from (one.path for one in entries if is_env_file(one.name))
