"""A user's machine in miniature: a home, a project, a model server, and the installed `mdagent`."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.model_server import ModelServer

PROGRAM = str(Path(sys.executable).with_name("mdagent"))
MODEL = "openai/gpt-5"


class User:
    def __init__(self, root, server):
        self.root, self.server = root, server
        self.home, self.project = root / "home", root / "home" / "project"
        self.project.mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8", **server.env}
        self.state = self.home / ".agentproto" / "mdagent"

    def write(self, name, content):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def agent(self, name="aide", body="You assist.", **fields):
        header = {"schema": "agent/v1", "id": name, "description": "Assists.", "model": MODEL, **fields}
        return str(self.write(f".agents/{name}/AGENT.md", f"---\n{json.dumps(header)}\n---\n{body}\n"))

    def configure(self, **settings):
        self.state.mkdir(parents=True, exist_ok=True)
        (self.state / "config.yaml").write_text(json.dumps(settings))

    def mdagent(self, *arguments, stdin=""):
        return self.run(PROGRAM, *arguments, stdin=stdin)

    def run(self, *command, stdin=""):
        options = {"env": self.env, "cwd": self.project, "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run([str(part) for part in command], input=stdin, **options)

    def become(self, monkeypatch):
        """Give this process the user's variables and no others, for what runs in it."""
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)


@contextmanager
def new_user():
    # Not in the system's temp folder, which a sandbox replaces with its own.
    with tempfile.TemporaryDirectory(prefix=".mdagent-test-", dir=Path.home()) as root, ModelServer() as server:
        yield User(Path(root).resolve(), server)
