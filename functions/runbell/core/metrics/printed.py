"""Reading metrics from the lines that a trainer prints.

A line is a row of frames, each drawn over the last after a carriage return. Of plain frames only the last
counts. A progress bar counts once an epoch, however its frames are cut into log entries, so the reader
has a memory, which is stored between reads. Each repeat in a pattern is bounded or stops where the next
match would start, so that any line takes linear time.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import Field

from runbell.core.model import Model
from runbell.core.text import uncoloured

MAX_NAMES = 20
CONTEXT_WORDS = ("epoch", "best iteration")
"""A line with none of the names matters only if it has one of these, in either case."""

_NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[-+]?\d{1,3})?|nan|inf(?:inity)?)"
_VALUE = rf"""['"]?[ \t]{{0,8}}[:=][ \t]{{0,16}}(?:['"]|[\w.]{{1,16}}\()?((?i:{_NUMBER}))(?!\w|\.\d)"""
# `loss` is not the end of `val_loss`, `train/loss`, `valid_0's loss` or `Val loss`.
_OTHER_DATA = ("'s", r"\bval", r"\bvalid", r"\bvalidation", r"\beval", r"\btest")
_NAME_STARTS = r"(?<![\w/@])(?<!\w[-.])" + "".join(f"(?<!(?i:{word}) )" for word in _OTHER_DATA)
_COUNTER = r"""(?<![\w/-]){}['"]?[ :=]{{1,4}}['"\[]?(\d{{1,15}}(?:\.\d{{1,20}})?(?:e-\d\d?)?)(?!\w)"""
_STEP = re.compile(_COUNTER.format("(?:global_)?step"), re.IGNORECASE)
_EPOCH = re.compile(_COUNTER.format("epoch"), re.IGNORECASE)
_ROUND = re.compile(r"\[(\d{1,15})\]\s")
_BEST_ROUND = re.compile(r"best iteration(?: is)?:\s*$", re.IGNORECASE)
_KERAS_EPOCH = re.compile(r"Epoch (\d{1,15})/\d{1,15}")
_KERAS_BAR = re.compile(r"(\d{1,15})/(\d{1,15}|Unknown) (?:\[[=>.]|━|(?:- )?\d{1,9}s\b)")
_TQDM_BAR = re.compile(r" \[\d{1,4}:\d\d(?::\d\d)?[<,][^\[\]]*(\])?")
_TQDM_COUNT = re.compile(r"(\d{1,15})(?:/(\d{1,15}|\?)|[a-z]{1,12})$")
_BAR_OF_EPOCHS = re.compile(r"epochs?: +\d+%", re.IGNORECASE)


class Reading(NamedTuple):
    name: str
    step: int
    value: float


class Bar(Model):
    """Where a name's tqdm bar stands."""

    epoch: float | None
    done: int
    step: int
    held: str | None = None
    """Its newest value, if that has not been given out. Text, since JSON has no NaN."""


class Track(Model):
    """What is remembered of one name."""

    step: int = 0
    value: str | None = None
    epoch: float | None = None
    offset: int = 0
    """What to add to a printed step that starts again with each epoch."""
    counted: bool = False
    """Its epochs have had fractions, so they cannot be steps."""
    bar: Bar | None = None


class Memory(Model):
    tracks: dict[str, Track] = Field(default_factory=dict)
    keras_epoch: int | None = None
    keras_batches: int | None = None
    """The length of that epoch's bar, which tells it from the bar of `evaluate`. 0 once it is over."""
    best_round_follows: bool = False


class LineReader:
    """Changes `memory` as it reads."""

    def __init__(self, names: Sequence[str], memory: Memory) -> None:
        any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        self._pairs = re.compile(f"(?=(?:{any_name})){_NAME_STARTS}({any_name}){_VALUE}")
        self._memory = memory

    def read(self, text: str) -> list[Reading]:
        """A step that comes again replaces its earlier value."""
        return [reading for line in uncoloured(text).split("\n") for reading in self._line(line)]

    def finish(self) -> list[Reading]:
        """The values of bars that the program's end cut short."""
        return [reading for name in self._memory.tracks for reading in self._release(name)]

    def _line(self, line: str) -> Iterator[Reading]:
        plain = ""
        for frame in re.split(r"[\r\x08]+", line):
            frame, start = frame.strip(), 0
            if keras := _KERAS_BAR.match(frame):
                plain = ""
                if keras[1] == keras[2] and "ETA:" not in frame:
                    yield from self._keras(frame, int(keras[1]))
                continue
            for bar in _TQDM_BAR.finditer(frame):
                if bar[1]:  # Without its bracket, the last number may be cut short.
                    yield from self._tqdm(frame[start : bar.start()], bar[0])
                start = bar.end()
            # What is printed while a bar is up lands right after it.
            plain = frame[start:].strip() if frame else plain
        if plain and not line.endswith("\x08"):
            yield from self._plain(plain)

    def _plain(self, text: str) -> Iterator[Reading]:
        memory, boosting = self._memory, _ROUND.match(text)
        repeat, memory.best_round_follows = memory.best_round_follows, bool(_BEST_ROUND.search(text))
        if header := _KERAS_EPOCH.fullmatch(text):
            memory.keras_epoch, memory.keras_batches = int(header[1]), None
        if boosting and repeat:
            return
        if values := self._values(text):
            step, epoch = float(boosting[1]) if boosting else _counter(_STEP, text), _counter(_EPOCH, text)
            for name, value in values.items():
                yield from self._release(name)
                yield self._give(name, self._step(name, step, epoch), value)

    def _keras(self, frame: str, batches: int) -> Iterator[Reading]:
        memory = self._memory
        if memory.keras_epoch is not None and memory.keras_batches not in (None, batches):
            return
        memory.keras_batches = 0 if " - val_" in frame else batches
        for name, value in self._values(frame).items():
            yield self._give(name, self._step(name, None, memory.keras_epoch), value)

    def _tqdm(self, before: str, inside: str) -> Iterator[Reading]:
        values = self._values(before + inside)
        if not values:
            return
        count = _TQDM_COUNT.search(before[-40:])
        done, full = (int(count[1]), count[1] == count[2]) if count else (0, False)
        epoch = done if _BAR_OF_EPOCHS.match(before) else _counter(_EPOCH, before + inside)
        epoch = None if epoch is None else int(epoch)
        for name, value in values.items():
            track = self._track(name)
            if track.bar is None or track.bar.epoch != epoch or done < track.bar.done:
                yield from self._release(name)
                track.bar = Bar(epoch=epoch, done=done, step=self._step(name, None, epoch))
            track.bar.done, track.bar.held = done, value
            # Lightning's full bar shows the last epoch's val_loss until validation is over.
            if full and value != track.value:
                yield from self._release(name)

    def _release(self, name: str) -> Iterator[Reading]:
        bar = self._track(name).bar
        if bar and bar.held is not None:
            value, bar.held = bar.held, None
            yield self._give(name, bar.step, value)

    def _step(self, name: str, step: float | None, epoch: float | None) -> int:
        track = self._track(name)
        last_epoch, track.epoch = track.epoch, epoch
        if step is not None:
            if epoch is not None and last_epoch is not None:
                if epoch < last_epoch:
                    track.offset = 0
                elif epoch > last_epoch and step + track.offset <= track.step:
                    track.offset = track.step + (step == 0)
            return int(step) + track.offset
        track.counted |= epoch is not None and epoch != int(epoch)
        return track.step + 1 if epoch is None or track.counted else int(epoch)

    def _give(self, name: str, step: int, value: str) -> Reading:
        track = self._track(name)
        track.step, track.value = step, value
        return Reading(name, step, float(value))

    def _values(self, text: str) -> dict[str, str]:
        """The first for each name."""
        return dict(reversed(self._pairs.findall(text)))

    def _track(self, name: str) -> Track:
        if name not in self._memory.tracks:
            self._memory.tracks[name] = Track()
        return self._memory.tracks[name]


def _counter(pattern: re.Pattern[str], text: str) -> float | None:
    found = pattern.search(text)
    return float(found[1]) if found else None
