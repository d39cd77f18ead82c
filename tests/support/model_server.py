"""A model server on loopback that plays a script and is as strict as the hosted services.

The first segment of the URL names the provider, so `{url}/deepseek/v1` behaves as DeepSeek.
"""

import json
import re
import socket
import threading
import time
import zlib
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from support.model_replies import OUTPUT_TOKENS, Say, call, chunk, spell
from support.model_rules import Refusal, Seen, check

__all__ = ["KEY", "MODELS", "OUTPUT_TOKENS", "ModelServer", "Refusal", "Say", "Seen", "call", "check", "chunk"]

KEY = "sk-loopback-5d1e08c4a7"
MODELS = [
    "anthropic/claude-opus-4-8",
    "openai/gpt-5",
    "openai-responses/gpt-5",
    "mistral/mistral-large-latest",
    "openrouter/z-ai/glm-5.2",
]
OVERFLOWS = {
    "anthropic": "prompt is too long: {0} tokens > {1} maximum",
    "mistral": "Prompt contains {0} tokens and 0 draft tokens, too large for model with {1} maximum context length",
    "openai": "This model's maximum context length is {1} tokens. However, your messages resulted in {0} tokens.",
}


class ModelServer(ThreadingTCPServer):
    """Plays `script` in order and then says "ok", unless `respond` is set to compute each reply."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script = []
        self.respond = None
        self.requests = []  # those that were answered from the script
        self.refusals = []  # why each request that broke a rule was refused
        self.embedded = []  # the body of each embeddings request
        self.window = 10**9  # in tokens, at four bytes of the request each
        self.overflows = 0
        self.hung_up = threading.Event()  # the client left a hanging reply
        self.connections = 0  # how many were ever made
        self.open = set()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()

    def __exit__(self, *_):
        self.shutdown()
        self._thread.join()
        for connection in list(self.open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    @property
    def last(self):
        return self.requests[-1]

    @property
    def env(self):
        env = {}
        for path in ("anthropic", "mistral", "openai/v1", "openrouter/v1"):
            name = path.split("/")[0].upper()
            env |= {f"{name}_BASE_URL": f"{self.url}/{path}", f"{name}_API_KEY": KEY}
        return env

    def decide(self, wire, raw, headers):
        try:
            body = json.loads(raw.decode())
            if b"\\ud" in raw:
                json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
            seen = check(wire, body)
        except (Refusal, ValueError) as why:
            self.refusals.append(str(why))
            return None, Say(status=400, error=str(why))
        if len(raw) // 4 > self.window:
            self.overflows += 1
            words = OVERFLOWS.get(wire, OVERFLOWS["openai"])
            return None, Say(status=400, error=words.format(len(raw) // 4, self.window))
        seen.raw, seen.headers = raw, headers
        self.requests.append(seen)
        return seen, self.respond(seen) if self.respond else self.script.pop(0) if self.script else Say("ok")


def embedding(text):
    """A bag of words, so that texts which share words are near each other."""
    vector = [0.0] * 64
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


class _Connection(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        self.server.open.add(self.connection)
        with suppress(OSError):
            while (line := self.rfile.readline()) and self.serve(line.split()[1].decode().split("?")[0]):
                pass
        self.server.open.discard(self.connection)

    def serve(self, path):
        """Answer one request, and say whether the connection is still good."""
        lines = (line.decode("latin-1").partition(":") for line in iter(lambda: self.rfile.readline().strip(), b""))
        headers = {name.lower(): value.strip() for name, _, value in lines}
        raw = self.rfile.read(length := int(headers.get("content-length", 0)))
        if not raw or len(raw) < length:  # the client was cancelled or killed while it sent
            return False
        _, provider, *_, endpoint = path.split("/")
        if endpoint == "embeddings":
            self.server.embedded.append(body := json.loads(raw))
            data = [{"index": at, "embedding": embedding(text)} for at, text in enumerate(body["input"])]
            usage = {"prompt_tokens": 1, "total_tokens": 1}
            return self.send(200, {"id": "e", "object": "list", "model": "m", "data": data, "usage": usage})
        wire = {"messages": "anthropic", "responses": "openai-responses", "completions": provider}.get(endpoint)
        if wire is None:
            return self.send(404, {"error": {"message": f"Nothing is served at {path}."}})
        seen, say = self.server.decide(wire, raw, headers)
        if say.status == 200:
            return self.stream(seen, say)
        error = {"type": "api_error" if say.status >= 500 else "invalid_request_error", "message": say.error}
        body = {"object": "error", **error} if wire == "mistral" else {"type": "error", "error": error}
        wait = {} if say.retry_after is None else {"retry-after": say.retry_after}
        return self.send(say.status, say.error if isinstance(say.error, dict) else body, wait | say.headers)

    def begin(self, status, headers):
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {status} -\r\n{fields}\r\n".encode()

    def send(self, status, body, headers=()):
        data = json.dumps(body).encode()
        headers = {"content-type": "application/json", "content-length": len(data), **dict(headers)}
        self.wfile.write(self.begin(status, headers) + data)
        return True

    def stream(self, seen, say):
        head, tail, failure = spell(seen, say)
        events = head if say.then != "end" else [*head, failure] if say.error else head + tail
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked", **say.headers}
        pieces = [self.begin(200, headers), *map(_framed, events)]
        pieces += [b"0\r\n\r\n"] if say.then in ("end", "close") else []
        for piece in pieces if say.pause else [b"".join(pieces)]:
            self.wfile.write(piece)
            if say.pause:
                time.sleep(say.pause)
        if say.then == "hang":
            with suppress(OSError):
                self.connection.recv(1)
            self.server.hung_up.set()
        return say.then in ("end", "close")


def _framed(event):
    """One event in one HTTP chunk, as the services send them."""
    if isinstance(event, dict):
        name = f"event: {event['type']}\n" if "type" in event else ""
        event = f"{name}data: {json.dumps(event)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)
