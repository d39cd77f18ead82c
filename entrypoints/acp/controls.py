"""What an editor shows around a session: its modes, its pickers and its slash commands."""

from collections.abc import Iterable
from typing import get_args

from mdagent.domain.permissions import MODES
from mdagent.entrypoints.session import NO_EFFORT, Session
from mdagent.ports.messages import Json
from mdagent.ports.model import Effort


def state(session: Session) -> Json:
    available = [{"id": mode, "name": mode.title(), "description": what} for mode, what in MODES.items()]
    modes = {"currentModeId": session.setup.mode, "availableModes": available}
    return {"modes": modes, "configOptions": options(session)}


def options(session: Session) -> list[Json]:
    setup = session.setup
    models = dict.fromkeys([*session.models.menu(), setup.model])
    efforts = NO_EFFORT, *get_args(Effort)
    return [
        _select(
            "mode", "mode", setup.mode, ({"value": m, "name": m.title(), "description": d} for m, d in MODES.items())
        ),
        _select("model", "model", setup.model, ({"value": model, "name": model} for model in models)),
        _select(
            "effort", "thought_level", setup.effort or NO_EFFORT, ({"value": e, "name": e.title()} for e in efforts)
        ),
    ]


def commands(session: Session) -> Json:
    available = [{"name": name, "description": description} for name, description in session.commands.items()]
    return {"sessionUpdate": "available_commands_update", "availableCommands": available}


def _select(name: str, category: str, current: str, choices: Iterable[Json]) -> Json:
    about = {"id": name, "name": name.title(), "category": category}
    return {**about, "type": "select", "currentValue": current, "options": list(choices)}
