"""What the fault test's own faults look like to a client. Any other error is a finding."""

import contextlib
import time
from collections.abc import Iterator

import psycopg2
from psycopg2 import errorcodes

from harness import Session

INTERRUPTED = {errorcodes.QUERY_CANCELED, errorcodes.ADMIN_SHUTDOWN, errorcodes.CRASH_SHUTDOWN}
CONTENDED = {errorcodes.DEADLOCK_DETECTED, errorcodes.LOCK_NOT_AVAILABLE, errorcodes.SERIALIZATION_FAILURE}


@contextlib.contextmanager
def surviving(session: Session, *also: str) -> Iterator[None]:
    """Closes the session after an interruption, or an error with one of the given codes."""
    try:
        yield
    except (psycopg2.Error, OSError) as error:
        code = getattr(error, "pgcode", None)
        if code and code not in {*INTERRUPTED, *also}:
            raise
        session.close()
        time.sleep(0.02)
