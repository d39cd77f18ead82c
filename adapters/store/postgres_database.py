"""How PostgreSQL is connected to, and how its claims are leased."""

import re
from contextlib import suppress
from typing import Any

import peewee
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from mdagent.adapters.store.database import Database, digest
from mdagent.adapters.store.postgres import BAD_URL
from mdagent.adapters.store.schema import Claim
from mdagent.ports.errors import ConfigError

# So that a silent server is noticed in seconds. The URL can set each of them otherwise.
_DEFAULTS = {
    "fallback_application_name": "mdagent",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "keepalives_count": "5",
    "tcp_user_timeout": "10000",
}


class _Driver(peewee.PostgresqlDatabase):
    """peewee's own way to connect takes a URL alone, which could not be given defaults."""

    def _connect(self) -> Any:
        return psycopg.connect(self.database, autocommit=True)


class PostgresDatabase(Database):
    BEGIN = "BEGIN"
    HAS_VERSIONS = "SELECT 1 WHERE to_regclass('mdagent_versions') IS NOT NULL"
    ERRORS = (psycopg.Error,)

    def __init__(self, url: str, claim_seconds: float) -> None:
        given = _parse(url)
        self._secrets = [given[name] for name in ("password", "sslpassword") if given.get(name)]
        self._lease = claim_seconds
        self._reached = False
        name = f"the PostgreSQL database {given.get('dbname', '')!r} at {given.get('host', 'the default host')}"
        driver = _Driver(make_conninfo(**_DEFAULTS | given), prefer_psycopg3=True, autoconnect=False)
        super().__init__(self._redact(name), driver, "%({})s")

        sql, key, token = self._sql.sql, self._sql.given("key"), self._sql.given("token")
        now = peewee.SQL("date_part('epoch', clock_timestamp())")
        expires = now + self._sql.given("lease")
        this = Claim.key == key
        mine = this & (Claim.token == token)
        self._take = sql(Claim.insert(key=key, token=token, expires=expires).on_conflict(action="nothing"))
        self._evict = sql(Claim.delete().where(mine | (this & (Claim.expires < now))))
        self._give_up = sql(Claim.delete().where(mine))
        self._renew = sql(Claim.update(expires=expires).where(Claim.token == peewee.fn.ANY(self._sql.given("tokens"))))
        # This lock holds off an eviction, but not a renewal.
        self._fence = f"{sql(Claim.select(Claim.key).where(mine))} FOR KEY SHARE"

    def take(self, session_id: str, token: bytes) -> bool:
        self._open()
        claim = {"key": digest(session_id), "token": token, "lease": self._lease}
        if self._execute(self._take, claim).rowcount:
            return True
        self._execute(self._evict, claim)  # one that has run out, or our own from an attempt that got no answer
        return bool(self._execute(self._take, claim).rowcount)

    def renew(self, tokens: list[bytes]) -> None:
        self._open()
        self._execute(self._renew, {"tokens": tokens, "lease": self._lease})

    def give_up(self, session_id: str, token: bytes) -> None:
        self._open()
        self._execute(self._give_up, {"key": digest(session_id), "token": token})

    def _connect(self) -> None:
        self._database.connect()
        self._reached = True
        self._execute(
            # A holder that falls silent inside a transaction has its claim's row locked until the server ends it.
            f"SET idle_in_transaction_session_timeout = {round(self._lease * 1000)};"
            "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;"
            "SET lock_timeout = 1000; SET default_transaction_isolation = 'read committed';"
            # Each query has its index, which the planner passes over while a table's statistics lag behind its growth.
            "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off"
        )

    def _exists(self) -> bool:
        return True

    def _holds(self, key: bytes, token: bytes) -> bool:
        return bool(self._execute(self._fence, {"key": key, "token": token}).rowcount)

    def _exclude_migrators(self) -> None:
        self._execute(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'mdagent')})")

    def _passing(self, error: Exception) -> bool:
        if not self._database.is_closed() and self._database.connection().closed:
            self._disconnect()
        # Where the server has never been reached, the URL is the likely cause, and waiting would only hide it.
        return self._reached and isinstance(
            error, psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout
        )

    def _explain(self, error: Exception) -> str:
        cause = self._redact(str(error)).partition("\n")[0]
        return f"Cannot use {self._name}: {cause}. Check that the server is running, and memory.url."

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _parse(url: str) -> dict[str, str]:
    with suppress(psycopg.Error, UnicodeError):  # the driver's message quotes the URL
        given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        if re.fullmatch(r"[\d,]*", given.get("port", "")):  # without its "@", a password is read as the port
            return given
    raise ConfigError(BAD_URL)
