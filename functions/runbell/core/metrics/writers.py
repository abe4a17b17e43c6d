"""What an event file's name says about the process that wrote it.

Writers name their files `events.out.tfevents.TIME.HOST`. TensorFlow 2 and PyTorch add `.PID.SERIAL`, where
the serial counts the files that the process has opened.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

_NAME = re.compile(
    r"tfevents\.(?P<time>[0-9]{1,18})\b"
    r"(?:\.(?P<host>(?![0-9]+(?:\.|$))[^.]+)(?:.*\.(?P<pid>[0-9]+)\.(?P<serial>[0-9]{1,18}))?)?"
)
# As in cmle-training-workerpool0-0123456789-0-abcde: the pool, and the replica's number in it.
_REPLICA = re.compile(r"workerpool([0-9]+)-(?:\w+-)??([0-9]{1,3})\b")


class Writer(NamedTuple):
    folder: str
    time: int = 0
    """When it opened the file, in whole seconds."""
    host: str | None = None
    pid: str | None = None
    serial: int = 0

    def same_process(self, other: "Writer") -> bool:
        return self.pid is not None and (self.host, self.pid) == (other.host, other.pid)


def writer_of(path: str) -> Writer:
    folder, _, name = path.rpartition("/")
    if found := _NAME.search(name):
        return Writer(folder, int(found["time"]), found["host"], found["pid"], int(found["serial"] or 0))
    return Writer(folder)


def carries_on(writer: Writer, earlier: Iterable[Writer]) -> bool:
    """Whether a process that was already writing opened this file. A restart counts from zero again."""
    serials = [other.serial for other in earlier if writer.same_process(other)]
    return bool(serials) and writer.serial > max(serials)


def too_many(hosts: Iterable[str | None], replicas: int) -> bool:
    """Whether these hosts, all at work at one time, cannot be those of one job."""
    found = [_REPLICA.search(host) for host in set(hosts) if host]
    places = [place.groups() for place in found if place]
    return len(set(places)) < len(places) if len(places) == len(found) else len(found) > replicas
