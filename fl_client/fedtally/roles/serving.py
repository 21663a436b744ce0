"""Running roles against a live ledger: step, then wait for the next event."""

import logging
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from fedtally.channel import Channel, Sent
from fedtally.errors import InputError, TaskError
from fedtally.roles.activity import Activity
from fedtally.roles.role import Role
from fedtally_chaincode.store import StoreError
from fedtally_gateway.errors import LedgerError, Refused

log = logging.getLogger("fedtally")

PATIENCE = 2.0
"""After so many seconds without an event in its task, a role stands in for those who are away.

That is for a small task. `Role.patience` says how many times as long it is for others.
"""


def serve(channel: Channel, roles: Callable[[], Sequence[Role] | None], activity: Activity | None = None) -> None:
    """Step the roles until `roles` returns None. A fault is logged and tried again, so an outage only delays."""
    activity = activity or Activity()
    last_event: dict[str, float] = {}
    woken, done = threading.Event(), threading.Event()
    listener: threading.Thread | None = None

    def listen(start: int) -> None:
        after = None
        while not done.is_set():
            with suppress(LedgerError):
                for event in channel.ledger.events(after, start=start, idle=PATIENCE):
                    after = event
                    last_event[event.payload.decode()] = time.monotonic()
                    woken.set()
            done.wait(0.05)

    def attempt(role: Role | None, work: Callable[[], bool]) -> bool:
        try:
            acted = work()
        except (LedgerError, InputError, TaskError, StoreError, OSError) as error:
            if activity.failed(role, str(error)):
                subject = f"Task {role.task_name}" if role else "The ledger"
                log.warning("%s: %s. Trying again.", subject, str(error).rstrip("."))
            return False
        activity.succeeded(role)
        return acted

    def finish(role: Role, sent: Sent | None) -> bool:
        if sent:
            role.finish(sent)
            activity.sent[sent.call.function] += 1
            log.info("Task %s, %s (%s): %s", role.task_name, role.task.stage, role.task.phase, sent.call.function)
        return sent is not None

    def step(role: Role) -> bool:
        quiet = time.monotonic() - last_event.setdefault(role.task_name, time.monotonic())
        stalled = quiet >= PATIENCE * role.patience
        try:
            return finish(role, role.step(stalled=stalled))
        except (InputError, TaskError, StoreError, Refused, OSError):
            if stalled:
                finish(role, role.nudge())
            raise
        except LedgerError:
            # The peers may be too busy, and would be more so if every role now tried again at once.
            last_event[role.task_name] = time.monotonic()
            raise

    def one_pass() -> bool:
        nonlocal listener
        if listener is None:
            listener = threading.Thread(target=listen, args=[channel.ledger.height()], daemon=True)
            listener.start()
        current = roles()
        if current is None:
            done.set()
            return True
        activity.serving(current)
        acted = [attempt(role, partial(step, role)) for role in current]
        return any(acted)

    try:
        while not done.is_set():
            woken.clear()
            if not attempt(None, one_pass):
                woken.wait(PATIENCE * random.uniform(0.5, 1))
    finally:
        done.set()
