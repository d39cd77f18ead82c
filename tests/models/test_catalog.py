import json
import sys
from datetime import UTC, datetime

import pytest

from mdagent.adapters.models.catalog import PriceCatalog
from mdagent.ports.model import Usage

OPUS = "anthropic/claude-opus-4-8"


@pytest.mark.parametrize("hour", [3, 20])
@pytest.mark.parametrize("year", [2025, 2030])
@pytest.mark.parametrize("tokens", [5000, 300_000])
@pytest.mark.parametrize("model_id", [OPUS, "anthropic/claude-sonnet-4-5", "openai/gpt-5.5", "deepseek/deepseek-chat"])
async def test_a_remembered_price_agrees_with_the_library(tmp_path, mocker, model_id, tokens, year, hour):
    import genai_prices

    now = datetime(year, 1, 1, hour, tzinfo=UTC)
    mocker.patch("mdagent.adapters.models.catalog.datetime").now.return_value = now
    provider, name = model_id.split("/")
    usage = genai_prices.Usage(input_tokens=tokens, output_tokens=70, cache_read_tokens=900, cache_write_tokens=80)
    expected = genai_prices.calc_price(usage, name, provider_id=provider, genai_request_timestamp=now).total_price
    for _ in range(2):
        cost = await PriceCatalog(tmp_path / "c.json", {}).cost(model_id, Usage(tokens, 70, 900, 80))
        assert cost == pytest.approx(float(expected))


async def test_hits_and_misses_are_remembered_without_the_library(tmp_path, monkeypatch):
    async def windows():
        catalog = PriceCatalog(tmp_path / "new" / "c.json", {})
        return [await catalog.window(one) for one in (OPUS, "openai/unheard-of", "anthropic/claude-opus-99")]

    assert await windows() == [1_000_000, None, 200_000]
    monkeypatch.setitem(sys.modules, "genai_prices.data_snapshot", None)
    assert await windows() == [1_000_000, None, 200_000]


@pytest.mark.parametrize(
    "content", ["{oops", "[]", json.dumps({"genai-prices 0": {OPUS: {"window": 1, "tariffs": []}}})]
)
async def test_a_damaged_or_outdated_cache_is_replaced(tmp_path, content):
    (path := tmp_path / "c.json").write_text(content)
    assert await PriceCatalog(path, {}).window(OPUS) == 1_000_000
    assert "1000000" in path.read_text()


async def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert await PriceCatalog(tmp_path / "file" / "c.json", {}).window(OPUS) == 1_000_000


async def test_a_configured_window_wins_and_a_models_beats_its_providers():
    catalog = PriceCatalog(None, {"anthropic": 10, OPUS: 20})
    assert [await catalog.window(one) for one in (OPUS, "anthropic/other")] == [20, 10]


async def test_a_gateway_has_a_window_but_only_the_price_that_it_reports():
    catalog, model = PriceCatalog(None, {}), "gateway/gpt-5"
    assert (await catalog.window(model), await catalog.cost(model, Usage(9, 9))) == (400_000, None)
    assert await catalog.cost(model, Usage(cost=0.5)) == 0.5
    assert await catalog.window("ollama/gpt-5") is None


@pytest.mark.parametrize("alias", ["mistral-large-latest", "mistral-medium-latest"])
async def test_an_alias_has_the_smallest_window_of_its_family(alias):
    assert await PriceCatalog(None, {}).window(f"mistral/{alias}") == 262_144
