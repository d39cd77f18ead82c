"""The tables, and the migrations that make them.

The models are bound to no database, as one process may use several. Text is kept as UTF-8 bytes, because text columns
refuse NUL and lone surrogates, and is indexed by its digest, because PostgreSQL's indexes refuse long values.
"""

from collections.abc import Callable

from peewee import (
    BigIntegerField,
    BlobField,
    BooleanField,
    CompositeKey,
    Database,
    DoubleField,
    IntegerField,
    Model,
    SchemaManager,
)


class _Table(Model):
    class Meta:
        legacy_table_names = False  # so that an index is named after its table, prefix and all


class Version(_Table):
    """A row for each migration that has run."""

    version = IntegerField(primary_key=True)

    class Meta:
        table_name = "mdagent_versions"


class Session(_Table):
    key = BlobField(primary_key=True)  # the digest of the id
    id = BlobField()
    cwd = BlobField()
    agent = BlobField()
    title = BlobField()
    updated = DoubleField()
    length = BigIntegerField()
    listed = BooleanField()  # it has a title
    folder = BlobField()  # the digest of the cwd
    scope = BlobField()  # the digest of the cwd and the agent

    class Meta:
        table_name = "mdagent_sessions"
        indexes = ((("listed", "updated"), False), (("listed", "folder", "updated"), False))


class Line(_Table):
    key = BlobField()
    position = BigIntegerField()
    body = BlobField()

    class Meta:
        table_name = "mdagent_entries"
        primary_key = CompositeKey("key", "position")


class NoteMark(_Table):
    """Where the notes are among the entries."""

    key = BlobField()
    position = BigIntegerField()
    turn = BigIntegerField()
    scope = BlobField()
    written = DoubleField()

    class Meta:
        table_name = "mdagent_notes"
        primary_key = CompositeKey("key", "position")
        indexes = ((("scope", "written", "position"), False),)


class UndoneMark(_Table):
    key = BlobField()
    turn = BigIntegerField()

    class Meta:
        table_name = "mdagent_undone"
        primary_key = CompositeKey("key", "turn")


class Claim(_Table):
    """A lease on a session, for a database that several machines share."""

    key = BlobField(primary_key=True)
    token = BlobField()
    expires = DoubleField()  # by the server's clock

    class Meta:
        table_name = "mdagent_claims"


def _create_tables(database: Database) -> None:
    for model in (Session, Line, NoteMark, UndoneMark, Claim):
        SchemaManager(model, database).create_all(safe=False)


# Only ever added to. A schema's version is the number of these that have run.
MIGRATIONS: tuple[Callable[[Database], None], ...] = (_create_tables,)
