"""What start-up skips is still there for whoever wants it."""

import sys

CHECK = """
import inspect, sys
from mdagent.entrypoints.cli import startup
assert "PYDANTIC_DISABLE_PLUGINS" not in startup.tune()
import acp.schema, dependency_injector.containers, openai

assert "openai.types.batch" not in sys.modules and "starlette" not in sys.modules
from openai.types import Batch
import starlette
assert Batch.__module__ == "openai.types.batch"

request = acp.schema.PromptRequest.model_validate({"sessionId": "s", "prompt": [{"type": "text", "text": "hi"}]})
assert request.prompt[0].text == "hi"
assert "session_id" in inspect.getsource(acp.schema.PromptRequest)
"""


def test_the_libraries_are_whole_after_a_quick_start(user):
    done = user.run(sys.executable, "-c", CHECK)
    assert (done.returncode, done.stderr) == (0, "")
