"""Packing and uploading a request's folder, with the person told how it goes."""

from collections.abc import Callable

from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from runbell.cli.display import views
from runbell.cli.exits import note
from runbell.client.source.archive import Archive
from runbell.client.source.folders import Folders
from runbell.client.transport import Transport


class ShownFolders(Folders):
    def __init__(self, transport: Transport | None, say: Callable[[str], None] = note) -> None:
        super().__init__(transport)
        self._say = say

    def packed(self, archive: Archive) -> None:
        self._say("\n  ".join([archive.summary(), *archive.omissions().values()]))

    def send(self, archive: Archive, location: str | None) -> str:
        if self._transport is None:
            return super().send(archive, location)
        screen = views.Screen(stderr=True)
        columns = ("Uploading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
        self._bar = Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
        self._task = self._bar.add_task("", total=len(archive.data))
        self._quarters: int | None = None
        with self._bar:
            name = super().send(archive, location)
        self._say("Unchanged, so it is not uploaded again." if self._quarters is None else "Uploaded.")
        return name

    def progressed(self, arrived: int, total: int) -> None:
        self._bar.update(self._task, completed=arrived)
        quarters = arrived * 4 // total
        if self._bar.disable and (self._quarters or 0) < quarters < 4:
            self._say(f"Uploading: {arrived / total:.0%}")
        self._quarters = quarters
