"""What `sandbox.use` can name."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from mdagent.adapters.shell.policy import Confiner
from mdagent.ports.errors import ConfigError
from mdagent.ports.shell import Sandbox


def _factory(use: str) -> Callable[..., Sandbox]:
    def build(
        *,
        network: bool = False,
        pass_env: Sequence[str] = (),
        writable: Sequence[str] = (),
        readable: Sequence[str] = (),
    ) -> Sandbox:
        from mdagent.adapters.shell.shell import LocalSandbox

        for path in (*writable, *readable):
            if not os.path.isabs(path) and path.partition("/")[0] != "~":
                raise ConfigError(f"The sandbox's path '{path}' is relative. Start it with / or ~/.")
        return LocalSandbox(use, partial(_confiners, use), network, pass_env, writable, readable)

    return build


def _confiners(use: str) -> list[Confiner]:
    """The named sandbox first. The others give what protection they can where it does not work."""
    from mdagent.adapters.shell.seatbelt import SEATBELT

    found = [SEATBELT] if sys.platform == "darwin" or use == "seatbelt" else []
    if sys.platform == "linux":
        from mdagent.adapters.shell.bubblewrap import BUBBLEWRAP
        from mdagent.adapters.shell.landlock import LANDLOCK, PLAIN_LANDLOCK

        found += [BUBBLEWRAP, LANDLOCK, PLAIN_LANDLOCK]
    return sorted(found, key=lambda confiner: confiner.kind != use)


SANDBOXES = {use: _factory(use) for use in ("auto", "bubblewrap", "landlock", "seatbelt", "none")}
