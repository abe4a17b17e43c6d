"""The signal behind an exit status. The numbers are Linux's, whatever Runbell itself runs on."""

from typing import NamedTuple


class Signal(NamedTuple):
    number: int
    name: str
    shell_word: str
    meaning: str


ABORT = Signal(6, "SIGABRT", "Aborted", "Aborted by native code")
KILL = Signal(9, "SIGKILL", "Killed", "killed, usually for lack of memory")
TERMINATE = Signal(15, "SIGTERM", "Terminated", "told to stop")
SIGNALS = (
    Signal(4, "SIGILL", "Illegal instruction", "Illegal instruction, from code built for another CPU"),
    ABORT,
    Signal(7, "SIGBUS", "Bus error", "Bus error, often from lack of shared memory"),
    Signal(8, "SIGFPE", "Floating point exception", "Floating point exception in native code"),
    KILL,
    Signal(11, "SIGSEGV", "Segmentation fault", "Segmentation fault in native code"),
    TERMINATE,
)
# A shell gives 128 + n. Python gives -n, which becomes 256 - n when a launcher exits with it.
_BY_STATUS = {
    str(status): signal
    for signal in SIGNALS
    for status in (128 + signal.number, -signal.number, 256 - signal.number, signal.name, signal.shell_word)
}


def signal_of(status: int | str | None) -> Signal | None:
    """Takes an exit status, a signal's name, or a shell's word for it."""
    return _BY_STATUS.get(str(status))
