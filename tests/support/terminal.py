"""The real `mdagent` on a pseudo-terminal."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time

from support.user import PROGRAM

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"
PROMPT = "\x1b[?2004h"  # a line editor has begun to read


class Terminal:
    def __init__(self, user, *arguments, **env):
        self.fd, self.device = os.openpty()
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", 30, 120, 0, 0))
        self.process = subprocess.Popen(
            [PROGRAM, *arguments],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
            env=user.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | env,
            cwd=user.project,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self._data, self._position = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
        os.close(self.device)

    @property
    def raw(self):
        return self._data.decode(errors="replace")

    @property
    def text(self):
        return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", self.raw)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def say(self, keys):
        self.expect(PROMPT)
        self.type(keys + "\r")

    def expect(self, text, pressing=""):
        """Wait until it is written, later than what was last expected."""
        self._until(lambda: self._data.find(text.encode(), self._position) >= 0, pressing)
        self._position = self._data.find(text.encode(), self._position) + len(text.encode())

    def exit_code(self):
        self._until(lambda: self.process.poll() is not None and not select.select([self.fd], [], [], 0)[0])
        assert "Traceback" not in self.raw, self.text
        return self.process.returncode

    def leave(self):
        self.expect(PROMPT)
        self.type(CTRL_D)
        assert self.exit_code() == 0

    def _until(self, holds, pressing=""):
        deadline = time.monotonic() + 40
        while not holds():
            assert time.monotonic() < deadline, self.text
            if select.select([self.fd], [], [], 0.02)[0]:
                self._data += os.read(self.fd, 65536)
            else:
                self.type(pressing)
