"""Who decides what: a flag, then a variable, then the stored session, then the config.

The variable and the config that name a model speak only for the built-in agent, and only for a new session.
"""

from mdagent.domain.manifest.handle import AgentHandle
from mdagent.domain.permissions import starting_mode
from mdagent.entrypoints.assembly import ModelSource, Unusable, usable_model
from mdagent.entrypoints.home import existing_folder
from mdagent.entrypoints.session import Options
from mdagent.entrypoints.settings import Settings, mode_from
from mdagent.ports.errors import ManifestError, MissingKeyError, UsageError
from mdagent.ports.log import Mode, Setup
from mdagent.ports.model import Effort, Model


def folders(options: Options, stored: Setup | None) -> tuple[str, tuple[str, ...]]:
    others = options.directories if options.directories is not None else stored.directories if stored else ()
    cwd, *directories = map(existing_folder, (options.cwd or (stored and stored.cwd) or ".", *others))
    return cwd, tuple(directories)


def agent(settings: Settings, options: Options, stored: Setup | None) -> str | None:
    if given := options.agent or settings.variable("AGENT_FILE"):
        return given
    if stored:
        return stored.agent
    name = settings.config.agent
    is_path = name and (name.startswith((".", "~")) or name.endswith(".md"))
    return settings.beside(name) if name and is_path else name


def model(
    settings: Settings, options: Options, stored: Setup | None, handle: AgentHandle, models: ModelSource
) -> Model:
    kept = stored.model if stored and stored.agent == handle.source else None
    if chosen := options.model or kept or (None if handle.source else settings.variable("MODEL")):
        return usable_model(models, chosen, scripts=True)
    if not handle.source and settings.config.model:
        return _configured(settings, models, settings.config.model, "model")
    if not handle.source:
        default = usable_model(models, models.default(), scripts=False)
        if isinstance(default, Unusable):
            others = "Or set ANTHROPIC_API_KEY, OPENAI_API_KEY or MISTRAL_API_KEY, or choose another model."
            return default._replace(error=MissingKeyError(f"{default.error} {others}"))
        return default
    try:
        return usable_model(models, handle.model.id, scripts=False)
    except UsageError as error:
        raise ManifestError(f"{handle.origin}: model: {error} Or choose one with --model.") from None


def fallbacks(settings: Settings, models: ModelSource) -> list[Model]:
    return [_configured(settings, models, one, "fallback_models") for one in settings.config.fallback_models]


def mode(settings: Settings, options: Options, stored: Setup | None, handle: AgentHandle) -> Mode:
    if given := options.mode or mode_from(options.env or {}, settings.env):
        return given
    if stored and stored.agent == handle.source:
        return stored.mode
    default = stored.mode if stored else settings.config.mode or "build"
    return "ask" if default != "plan" and starting_mode(handle.autonomy) == "ask" else default


def effort(settings: Settings, options: Options, stored: Setup | None) -> Effort | None:
    return options.effort or (stored.effort if stored else settings.config.effort)


def _configured(settings: Settings, models: ModelSource, model_id: str, key: str) -> Model:
    if model_id.startswith("script/"):
        model_id = f"script/{settings.beside(model_id.removeprefix('script/'))}"
    try:
        return usable_model(models, model_id, scripts=True)
    except UsageError as error:
        raise settings.document.error((key,), str(error)) from None
