"""A record while one decision edits it. History and events are written here, within their caps."""

from typing import Any

from runbell.core.job import event
from runbell.core.job.record import Job, Note, State, Unsent
from runbell.core.job.view import view
from runbell.core.lifecycle.observations import Timing
from runbell.core.lifecycle.states import ALLOWED
from runbell.core.model import Instant
from runbell.core.text import one_line

MAX_HISTORY = 50
MAX_OUTBOX_BYTES = 200_000
WARNING_NOTE = "warning: "


class Draft:
    def __init__(self, job: Job, now: Instant, timing: Timing) -> None:
        self.now, self.timing = now, timing
        # Only the job and its last attempt are edited in place; all else is replaced whole.
        self.job = job.model_copy()
        if job.attempts:
            self.job.attempts = (*job.attempts[:-1], job.attempts[-1].model_copy())

    def enter(self, state: State, note: str | None = None) -> None:
        if state not in ALLOWED[self.job.state]:
            raise AssertionError(f"no transition from {self.job.state} to {state}")
        self.job.state = state
        self.announce(note)

    def announce(self, note: str | None = None) -> None:
        self.note(note)
        self.emit(event.JOB_PREFIX + self.job.state)

    def warn(self, code: str, message: str) -> None:
        message = one_line(message)
        self.note(WARNING_NOTE + message)
        self.emit(event.WARNING, code=code, message=message)

    def note(self, text: str | None) -> None:
        history = (*self.job.history, Note(time=self.now, state=self.job.state, note=text and one_line(text)))
        if len(history) > MAX_HISTORY:
            history = (history[0], *history[-(MAX_HISTORY - 1) :])
        self.job.history = history

    def emit(self, event_type: str, **detail: Any) -> None:
        job = self.job
        job.sequence += 1
        event_id = f"{job.id}-{job.nonce}-{job.sequence}"
        data = event.encode(event_id, event_type, self.now, detail, job=view(job), sequence=job.sequence)
        job.outbox = _capped([*job.outbox, Unsent(sequence=job.sequence, type=event_type, data=data)])


def _capped(outbox: list[Unsent]) -> tuple[Unsent, ...]:
    """Keeps the record inside a Firestore document through a long Pub/Sub outage."""
    size = sum(len(unsent.data) for unsent in outbox)
    spare = [unsent for unsent in outbox[:-1] if not event.is_terminal(unsent.type)]
    for unsent in sorted(spare, key=lambda u: (u.type != event.METRICS, u.sequence)):
        if size <= MAX_OUTBOX_BYTES:
            break
        outbox.remove(unsent)
        size -= len(unsent.data)
    return tuple(outbox)
