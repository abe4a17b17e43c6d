"""A queue's settings, and which queue an attempt goes to."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import Field

from runbell.core.errors import InvalidInput
from runbell.core.job.record import Job
from runbell.core.job.request import Placement
from runbell.core.model import Model
from runbell.core.money.unpriced import price_way_out
from runbell.core.queues.budget import Budget
from runbell.core.rules import Prices

MAX_PLACES = 2000
"""Whatever the capacity says. Places lie in the queue's document, which Firestore limits to 1 MiB."""
MAX_HELD = 20_000
"""Past this, new requests are refused. The waiting list's 4 MB leave room for retries and races."""


class Match(Model):
    accelerator: str | None = None
    location: str | None = None
    project: str | None = None
    strategy: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)

    @property
    def conditions(self) -> int:
        return sum(map(bool, (self.accelerator, self.location, self.project, self.strategy))) + len(
            self.labels
        )

    def holds_for(self, job: Job, placement: Placement) -> bool:
        return (
            self.accelerator in (None, *placement.accelerator_types)
            and self.location in (None, placement.location)
            and self.project in (None, job.project)
            and self.strategy in (None, placement.strategy or "STANDARD")
            and self.labels.items() <= job.labels.items()
        )


class Caps(Model):
    accelerators: int | None = None
    jobs: int | None = None

    def allow(self, accelerators: int, jobs: int) -> bool:
        return (self.accelerators is None or accelerators <= self.accelerators) and (
            self.jobs is None or jobs <= self.jobs
        )


class Share(Caps):
    by: str
    """`owner`, or `label:KEY`."""


class QueueSettings(Model):
    name: str
    match: Match | None = None
    capacity: Caps = Field(default_factory=Caps)
    share: Share | None = None
    budget: Budget | None = None

    def share_of(self, job: Job) -> str:
        """Jobs with no owner, or without the label, are one share."""
        if self.share is None:
            return ""
        return (
            job.owner if self.share.by == "owner" else job.labels.get(self.share.by.partition(":")[2])
        ) or ""

    @property
    def room(self) -> Caps:
        """The capacity, within what a ledger can record."""
        jobs = min(self.capacity.jobs or MAX_PLACES, MAX_PLACES)
        return Caps(accelerators=self.capacity.accelerators, jobs=jobs)

    def could_ever_fit(self, accelerators: int) -> bool:
        return self.capacity.allow(accelerators, 1) and (
            self.share is None or self.share.allow(accelerators, 1)
        )


class Standing(NamedTuple):
    """A queue as a new request finds it."""

    settings: QueueSettings
    held: int


def queue_for(job: Job, placement: Placement, queues: Iterable[QueueSettings]) -> QueueSettings | None:
    """A request may choose among the queues that match it, and so has no way round a cap."""
    by_name = {queue.name: queue for queue in queues}
    matching = [queue for queue in by_name.values() if queue.match and queue.match.holds_for(job, placement)]
    named = by_name.get(job.policy.queue or "")
    if named and (named in matching or (named.match is None and not matching)):
        return named
    return min(matching, key=lambda queue: (-(queue.match or Match()).conditions, queue.name), default=None)


def check_admissible(job: Job, standing: list[Standing], prices: Prices) -> None:
    """Raises InvalidInput for a request that would wait for ever, or names a queue that it cannot use."""
    queues = [each.settings for each in standing]
    placements = job.placements[: job.policy.retry.max_attempts]
    chosen = [queue_for(job, placement, queues) for placement in placements]
    if (name := job.policy.queue) and name not in [queue.name for queue in chosen if queue]:
        if name not in [queue.name for queue in queues]:
            raise InvalidInput(f'queue: there is no queue "{name}". `runbell queue list` shows the names')
        instead = f"it belongs in {chosen[0].name}" if chosen[0] else "its match leaves the job out"
        raise InvalidInput(f'queue: the job cannot go in "{name}", since {instead}. Remove the key')
    for number, (placement, queue) in enumerate(zip(placements, chosen, strict=True)):
        place = f"retry.fallbacks[{number - 1}]" if number else "job"
        if queue and queue.budget and prices.per_hour(job.kind, placement) is None:
            raise InvalidInput(
                f"{place}: has no known price, and the queue {queue.name} has a budget. "
                f"{price_way_out(job.kind, placement)}"
            )
        if queue and not queue.could_ever_fit(placement.accelerators):
            caps = (caps.accelerators for caps in (queue.capacity, queue.share) if caps)
            most = min(cap for cap in caps if cap is not None)
            raise InvalidInput(
                f"{place}: needs {placement.accelerators} accelerators, and can never fit in the queue "
                f"{queue.name}, which allows it {most}. Ask for fewer, or raise the queue's cap"
            )
    for queue, held in standing:
        if queue is chosen[0] and held >= MAX_HELD:
            raise InvalidInput(
                f"queue: {queue.name} already holds {held} jobs, which is all that a queue can. "
                "Submit this again once some have started, or cancel some"
            )
