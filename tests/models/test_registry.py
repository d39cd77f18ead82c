import asyncio
import subprocess
import sys
from functools import partial

import pytest

from mdagent.adapters.models.registry import WIRES, Models
from mdagent.ports.errors import ConfigError, MissingKeyError, ModelError, UsageError
from support.model_server import KEY, embedding
from support.wires import ask


def configured(env, name, use="openai-chat", overlay=None, **settings):
    return Models(env, overlay=overlay, providers={name: partial(WIRES[use], name, **settings)})


def test_ids_are_split_at_the_first_slash(models):
    ids = ["claude-opus-4-8", "openrouter/z-ai/glm-5.2"]
    assert [models.resolve(one).id for one in ids] == ["anthropic/claude-opus-4-8", "openrouter/z-ai/glm-5.2"]


@pytest.mark.parametrize(
    ("model_id", "words"),
    [("antropic/x", "Did you mean 'anthropic'.*mistral"), ("gpt-5", "provider/model"), ("openai/", "provider/model")],
)
def test_a_bad_id_lists_the_providers(model_id, words):
    with pytest.raises(UsageError, match=words):
        Models({}).check(model_id)


def test_a_missing_key_is_named_by_resolve_and_not_by_check():
    models = Models({"OPENAI_API_KEY": " "})
    models.check("openai-responses/gpt-5")
    with pytest.raises(MissingKeyError, match="OPENAI_API_KEY"):
        models.resolve("openai-responses/gpt-5")


@pytest.mark.parametrize(
    "given",
    [
        {"GROQ_BASE_URL": "localhost:8000"},
        {"GROQ_BASE_URL": "http://localhost:secret"},
        {"GROQ_BASE_URL": "http://me:secret@localhost"},
        {"GROQ_API_KEY": "secret\r\nx: y"},
        {"GROQ_API_KEY": "secret…"},
    ],
)
def test_a_bad_variable_is_named_but_not_shown(env, given):
    with pytest.raises(ConfigError, match=next(iter(given))) as raised:
        Models(env | given).resolve("groq/m")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("settings", [{"stall_seconds": 0}, {"max_tokens": -1}, {"api_key_env": "sk-1"}, {}])
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ConfigError, match=rf"providers\.gateway\.{next(iter(settings), 'base_url')}"):
        configured({}, "gateway", **settings).check("gateway/m")


@pytest.mark.parametrize(
    ("keys", "provider"),
    [
        ("", "openrouter"),
        ("MISTRAL OPENAI", "openai"),
        ("OPENAI ANTHROPIC", "anthropic"),
        ("OPENAI OPENROUTER", "openrouter"),
    ],
)
def test_the_default_follows_the_keys(keys, provider):
    models = Models({f"{name}_API_KEY": "k" for name in keys.split()})
    assert models.default().startswith(f"{provider}/")
    assert {one.split("/")[0].upper() for one in models.menu()} == set(keys.split())


@pytest.mark.parametrize(
    ("url", "wire"),
    [
        ("", "openai-responses"),
        ("https://eu.api.openai.com/v1", "openai-responses"),
        ("http://localhost/v1", "openai-chat"),
    ],
)
def test_openai_speaks_responses_only_at_home(url, wire):
    assert Models({"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": url}).resolve("openai/m").client.wire.name == wire


async def test_openais_account_and_key_go_to_openai_alone(server, env):
    models = Models(env | {"OPENAI_ORG_ID": "org-1"})
    await ask(models.resolve("openai/m"))
    assert server.last.headers["openai-organization"] == "org-1"
    await ask(models.resolve("ollama/m"))
    assert not server.last.headers.keys() & {"authorization", "openai-organization"}


async def test_a_sessions_key_wins(server, env):
    await ask(Models(env, overlay={"OPENAI_API_KEY": "mine"}).resolve("openai/m"))
    assert server.last.headers["authorization"] == "Bearer mine"


async def test_a_sessions_url_never_gets_the_process_key(server, env):
    url = f"{server.url}/theirs/v1"
    with pytest.raises(MissingKeyError, match="session's env"):
        Models(env, overlay={"OPENAI_BASE_URL": url}).resolve("openai-responses/m")
    with pytest.raises(MissingKeyError):
        configured(env, "work", overlay={"WORK_BASE_URL": url}, api_key_env="OPENAI_API_KEY").resolve("work/m")
    await ask(Models(env | {"VLLM_API_KEY": KEY}, overlay={"VLLM_BASE_URL": url}).resolve("vllm/m"))
    assert (server.last.wire, server.last.headers.get("authorization")) == ("theirs", None)


async def test_a_configured_provider_has_its_own_url_key_and_cap(server, env):
    settings = {"base_url": f"{server.url}/gateway/v1", "api_key_env": "GATE", "max_tokens": 77}
    models = configured(env | {"GATE": "g"}, "openai", **settings)
    await ask(models.resolve("openai/m"))
    seen = server.last
    assert (seen.wire, seen.headers["authorization"], seen.body["max_tokens"]) == ("gateway", "Bearer g", 77)
    assert models.keys()["openai"] == ("GATE", True)
    assert {"GATE", "OPENAI_API_KEY", "VLLM_API_KEY"} <= models.key_variables()


async def test_a_reconfigured_built_in_keeps_its_dialect(server, env):
    await ask(configured(env, "openrouter", stall_seconds=9).resolve("openrouter/m"), effort="low")
    assert server.last.body["reasoning"] == {"effort": "low"}


async def test_a_proxy_in_the_environment_is_used_except_for_loopback(server, env, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    await ask(Models(env).resolve("vllm/m"))
    assert server.last.wire == "vllm"
    await ask(Models({"VLLM_BASE_URL": "http://models.localhost/v1"}).resolve("vllm/m"))
    assert server.last.headers["host"] == "models.localhost"


async def test_close_ends_every_connection(server, models):
    await asyncio.gather(*(ask(models.resolve(one)) for one in ("openai/m", "openai/m", "mistral/m")))
    await models.close()
    async with asyncio.timeout(5):
        while server.open:
            await asyncio.sleep(0.001)
    assert server.connections == 3


@pytest.mark.parametrize("model_id", ["openai/e", "openai-responses/e", "mistral/e"])
async def test_each_text_gets_its_vector(server, models, model_id):
    texts = [f"text {n}" for n in range(70)]
    assert await models.embedder(model_id).embed(texts) == [embedding(text) for text in texts]
    assert [(body["model"], len(body["input"])) for body in server.embedded] == [("e", 64), ("e", 6)]


async def test_an_embedder_fails_with_a_typed_error(server, models):
    with pytest.raises(UsageError, match="cannot embed"):
        models.embedder("claude-opus-4-8")
    server.__exit__()
    with pytest.raises(ModelError, match="cannot be reached"):
        await models.embedder("openai/e").embed(["a"])


def test_an_sdk_is_imported_only_for_the_model_in_use(env):
    code = """
import os, sys
from mdagent.adapters.models import catalog, registry, script
loaded = lambda: sorted(sys.modules.keys() & {"anthropic", "openai", "mistralai", "httpx2", "genai_prices", "yaml"})
models = registry.Models(os.environ)
models.resolve("claude-opus-4-8"), models.menu(), models.key_variables()
print(loaded(), models.preload("mistral/m") or loaded())
"""
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout == "[] ['httpx2', 'mistralai']\n", done.stderr
