"""An ACP agent that is not ours. It tells how it was started and set, and misbehaves when asked to."""

import json
import os
import sys

settings = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


for line in sys.stdin:
    request, result = json.loads(line), {}
    params = request["params"]
    match request["method"]:
        case "initialize":
            result = {"protocolVersion": int(os.environ.get("SPEAKS", 1)), "agentCapabilities": {"loadSession": True}}
        case "session/new":
            result = {"sessionId": "s", "configOptions": [{"id": "tone"}, {"id": "turns"}]}
        case "session/load":
            update("agent_message_chunk", content={"type": "text", "text": "old news"})
        case "session/set_config_option":
            settings[params["configId"]] = params["value"]
        case "session/prompt" if params["prompt"][0]["text"] == "crash":
            update("tool_call", toolCallId="t", title="Dig")
            sys.exit(3)
        case "session/prompt":
            report = {"arguments": sys.argv[1:], "env": dict(os.environ), "settings": settings}
            update("agent_message_chunk", content={"type": "text", "text": json.dumps(report)})
            update("something_new")
            result = {"stopReason": "max_tokens"}
    send(id=request["id"], result=result)
