"""The one policy that every sandbox compiles, and what compiling it gives."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Policy:
    """Real paths that exist. Whatever is not named can be read and not written."""

    writable: tuple[str, ...] = ()
    needed: tuple[str, ...] = ()  # must stay in sight: the workspace, the home folder, the programs
    hidden: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()  # in a writable folder, and not to be changed
    pinned: tuple[str, ...] = ()  # writable folders that are not to be renamed
    temp: str = ""
    network: bool = False


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start a supervisor whose commands obey a policy."""

    around_supervisor: tuple[str, ...] = ()
    around_command: tuple[str, ...] = ()
    ruleset: int | None = None  # a Landlock descriptor, which whoever starts the supervisor closes
    seccomp: bytes = b""
    own_network: bool = False


@dataclass(frozen=True, slots=True)
class Confiner:
    name: str
    compile: Callable[[Policy], Launch]  # raises OSError where it cannot
    stamp: Callable[[Policy], object] = lambda _: None  # differs once the disk has made a launch out of date
    shortfall: Callable[[], str | None] = lambda: None  # what it cannot promise on this machine
    hides_anywhere: bool = True  # even within a writable folder

    @property
    def kind(self) -> str:
        """Its name in the config."""
        return self.name.partition(",")[0]


UNCONFINED = Confiner("no sandbox", lambda _: Launch())
