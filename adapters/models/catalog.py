"""Context windows and prices from genai-prices, which is slow to load and so is asked about each model only once."""

import asyncio
import json
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from mdagent.ports.model import Usage

if TYPE_CHECKING:
    from genai_prices.types import ConditionalPrice

LISTED_AS = {name: name for name in ("anthropic", "openai", "mistral", "openrouter", "google", "groq", "deepseek")}
LISTED_AS |= {"openai-responses": "openai", "xai": "x-ai"}
# A local server's window is one of its settings, whatever the model could take.
UNLISTED = ("script", "ollama", "llamacpp", "lmstudio", "vllm")
SMALLEST_CLAUDE_WINDOW = 200_000
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")

_looking_up = threading.Lock()


@dataclass(frozen=True, slots=True)
class _Tariff:
    # For each kind of token: (an input size, the dollars a million tokens above that size), in rising order.
    rates: dict[str, list[tuple[int, float]]]
    since: str = ""  # an ISO date
    hours: tuple[str, str] | None = None  # ISO times, in UTC

    def holds(self, now: datetime) -> bool:
        if self.hours is None:
            return now.date().isoformat() >= self.since
        (start, end), time = self.hours, now.time().isoformat()
        return start <= time < end if start <= end else not end <= time < start

    def cost(self, usage: Usage) -> float:
        fresh = max(0, usage.input - usage.cache_read - usage.cache_write)
        total = 0.0
        for kind, count in zip(TOKEN_KINDS, (fresh, usage.output, usage.cache_read, usage.cache_write), strict=True):
            total += count * next(rate for above, rate in reversed(self.rates[kind]) if usage.input > above)
        return total / 1e6


@dataclass(frozen=True, slots=True)
class _Row:
    window: int | None = None
    tariffs: list[_Tariff] = field(default_factory=list)  # the last that holds is the one in force


class PriceCatalog:
    """`windows` gives a configured window for a provider's name or a full model id."""

    def __init__(self, cache_file: Path | None, windows: Mapping[str, int]) -> None:
        self._cache_file, self._windows = cache_file, windows
        self._rows: dict[str, _Row] = {}

    async def window(self, model: str) -> int | None:
        configured = self._windows.get(model) or self._windows.get(model.partition("/")[0])
        return configured or (await self._row(model)).window or (SMALLEST_CLAUDE_WINDOW if "claude" in model else None)

    async def cost(self, model: str, usage: Usage) -> float | None:
        if usage.cost is not None:  # the provider's own figure
            return usage.cost
        tariffs, now = (await self._row(model)).tariffs, datetime.now(UTC)
        return next((one for one in reversed(tariffs) if one.holds(now)), tariffs[0]).cost(usage) if tariffs else None

    async def _row(self, model: str) -> _Row:
        if model not in self._rows:
            unlisted = model.partition("/")[0] in UNLISTED
            self._rows[model] = _Row() if unlisted else await asyncio.to_thread(self._recall, model)
        return self._rows[model]

    def _recall(self, model: str) -> _Row:
        """The cache only saves time, so one that cannot be read or written is passed over."""
        from importlib.metadata import version

        with _looking_up:
            if self._cache_file is None:
                return _look_up(model)
            edition, rows = f"genai-prices {version('genai-prices')}", {}
            with suppress(OSError, ValueError, LookupError, TypeError):
                rows = dict(json.loads(self._cache_file.read_bytes())[edition])
                return _Row(rows[model]["window"], [_Tariff(**tariff) for tariff in rows[model]["tariffs"]])
            row = _look_up(model)
            with suppress(OSError):
                self._cache_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                scratch = self._cache_file.with_suffix(f".{os.getpid()}.tmp")
                scratch.write_text(json.dumps({edition: {**rows, model: asdict(row)}}), encoding="utf-8")
                scratch.replace(self._cache_file)
            return row


def _look_up(model: str) -> _Row:
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import ConditionalPrice

    provider, _, name = model.partition("/")
    listed_as = LISTED_AS.get(provider)
    try:
        listed, info = get_snapshot().find_provider_model(name or provider, None, listed_as, None)
    except LookupError:
        return _Row()
    window = info.context_window
    if not window and name.endswith("-latest"):  # an alias for one of its family, so at least the least of those
        family = (one.context_window for one in listed.models if one.id.startswith(name.removesuffix("latest")))
        window = min(filter(None, family), default=None)
    if listed_as is None:  # a gateway: the model's name tells its window, but not what the gateway charges
        return _Row(window)
    prices = info.prices if isinstance(info.prices, list) else [ConditionalPrice(prices=info.prices)]
    return _Row(window, [_tariff(price) for price in prices])


def _tariff(price: "ConditionalPrice") -> _Tariff:
    from genai_prices.types import StartDateConstraint, TieredPrices, TimeOfDateConstraint

    rates: dict[str, list[tuple[int, float]]] = {}
    for kind in TOKEN_KINDS:
        rate = getattr(price.prices, f"{kind}_mtok")
        if isinstance(rate, TieredPrices):
            rates[kind] = [(-1, float(rate.base)), *((tier.start, float(tier.price)) for tier in rate.tiers)]
        else:
            rates[kind] = rates["input"] if rate is None and kind.startswith("cache") else [(-1, float(rate or 0))]
    match price.constraint:
        case StartDateConstraint(start_date=date):
            return _Tariff(rates, since=date.isoformat())
        case TimeOfDateConstraint(start_time=start, end_time=end):
            return _Tariff(rates, hours=(f"{start:%H:%M:%S}", f"{end:%H:%M:%S}"))
    return _Tariff(rates)
