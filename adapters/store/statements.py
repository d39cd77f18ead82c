"""Every query on the log, turned into SQL once: building one takes peewee longer than running it takes SQLite."""

from typing import Any

from peewee import SQL, Database, Expression, Field, Model, fn

from mdagent.adapters.store.schema import Line, NoteMark, Session, UndoneMark, Version


class Statements:
    """`style` is how the driver writes a named parameter."""

    def __init__(self, database: Database, style: str) -> None:
        self._database, self._style = database, style
        given, sql = self.given, self.sql
        key = given("key")

        self.version = sql(Version.select(fn.MAX(Version.version)))
        self.stamp = sql(self._insert(Version, Version.version))

        shown = Session.id, Session.cwd, Session.agent, Session.title, Session.updated
        changing = *shown[1:], Session.length, Session.listed
        place = Session.folder, Session.scope
        row = self._given(Session.key, Session.id, *changing, *place) | {Session.length: given("position")}
        self.create = sql(Session.insert(row).on_conflict(action="nothing"))
        self.move = sql(Session.update(self._given(*place)).where(Session.key == key))
        self.move_notes = sql(NoteMark.update(self._given(NoteMark.scope)).where(NoteMark.key == key))
        self.advance = sql(
            Session.update(self._given(*changing)).where(
                Session.key == key, Session.length == given("position"), Session.scope == given("scope")
            )
        )
        self.add_entry = sql(self._insert(Line, Line.key, Line.position, Line.body))
        self.add_note = sql(
            self._insert(NoteMark, NoteMark.key, NoteMark.position, NoteMark.turn, NoteMark.scope, NoteMark.written)
        )
        self.add_undone = sql(self._insert(UndoneMark, UndoneMark.key, UndoneMark.turn).on_conflict(action="nothing"))
        tables: tuple[Any, ...] = Session, Line, NoteMark, UndoneMark
        self.delete = [sql(table.delete().where(table.key == key)) for table in tables]

        self.info = sql(Session.select(*shown).where(Session.key == key))
        self.read = sql(
            Line.select(Line.position, Line.body)
            .where(Line.key == key, Line.position >= given("position"))
            .order_by(Line.position)
        )
        page = (
            Session.select(*shown)
            .where(
                Session.listed == given("listed"),
                Session.updated <= given("updated"),
                (Session.updated < given("updated")) | (Session.id < given("id")),
            )
            .order_by(Session.updated.desc(), Session.id.desc())
            .limit(given("limit"))
        )
        self.sessions = sql(page)
        self.sessions_in = sql(page.where(Session.folder == given("folder")))

        # Subqueries rather than joins leave a planner no choice but to walk the index and stop at the limit.
        undone = UndoneMark.select(fn.COUNT(UndoneMark.turn)).where(
            UndoneMark.key == NoteMark.key, UndoneMark.turn == NoteMark.turn
        )
        self.notes = sql(
            NoteMark.select(
                Session.select(Session.id).where(Session.key == NoteMark.key),
                Line.select(Line.body).where(Line.key == NoteMark.key, Line.position == NoteMark.position),
            )
            .where(NoteMark.scope == given("scope"), Expression(undone, "=", SQL("0")))
            .order_by(NoteMark.written.desc(), NoteMark.position.desc())
            .limit(given("limit"))
        )

    def given(self, name: str) -> Any:
        return SQL(self._style.format(name))

    def sql(self, query: Any) -> str:
        context: Any = self._database.get_sql_context()
        return str(context.sql(query).query()[0])

    def _given(self, *columns: Field) -> dict[Field, Any]:
        return {column: self.given(column.name) for column in columns}

    def _insert(self, model: type[Model], *columns: Field) -> Any:
        return model.insert(self._given(*columns))
