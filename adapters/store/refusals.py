"""What every store says when it turns a writer away."""

from mdagent.ports.errors import SessionBusyError, StoreError


def busy(session_id: str) -> SessionBusyError:
    return SessionBusyError(f"Session {session_id!r} is in use elsewhere. Wait for its turn to end, or cancel it.")


def claim_lost(session_id: str) -> StoreError:
    return StoreError(f"The claim on session {session_id!r} has ended, so nothing was written. Load the session again.")


def out_of_step(session_id: str, position: int) -> StoreError:
    return StoreError(
        f"Session {session_id!r} was deleted or changed elsewhere (it is not {position} entries long), so nothing was "
        "written. Load it again, or start a new one."
    )


def other_session(claimed: str, given: str) -> StoreError:
    return StoreError(f"The claim is on session {claimed!r}, so nothing was written to {given!r}.")
