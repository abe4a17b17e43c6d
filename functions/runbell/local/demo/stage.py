"""The throwaway server, chat room and project folder that the demo plays on."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from runbell.client import Client
from runbell.emulator import Emulator
from runbell.local.demo import extra_jobs
from runbell.local.demo.chat_room import ChatRoom
from runbell.local.embedded import Embedded

CHANNEL = "ml-team"
_EVENTS = ["failed", "retrying", "registered", "budget"]


class Stage(NamedTuple):
    url: str
    client: Client
    emulator: Emulator
    chat: ChatRoom
    project: Path
    """The folder that the commands are run in."""


@contextmanager
def set_up(*, with_past: bool) -> Iterator[Stage]:
    """It knows nothing of the user's settings, and leaves nothing."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("RUNBELL_")}
    try:
        with tempfile.TemporaryDirectory(prefix="runbell-demo-") as folder, ChatRoom() as chat:
            data, project = Path(folder, "data"), Path(folder, "project")
            _write_project(project)
            if with_past:
                extra_jobs.play_past_month(data)
            # With a digest, the sixth alert of a minute would wait for the minute's end.
            channel = {"kind": "slack", "url": chat.url, "default": True, "events": _EVENTS, "digest": 0}
            os.environ["RUNBELL_CHANNELS"] = json.dumps({CHANNEL: channel})
            os.environ["RUNBELL_STAGING_BUCKET"] = "us-central1=demo-us,europe-west4=demo-eu"
            with Embedded(data, port=0, tick=0.5) as server:
                assert server.emulator
                yield Stage(server.url, Client(server.url), server.emulator, chat, project)
    finally:
        for name in ("RUNBELL_CHANNELS", "RUNBELL_STAGING_BUCKET"):
            os.environ.pop(name, None)
        os.environ.update(hidden)


def _write_project(folder: Path) -> None:
    folder.mkdir()
    for name in ("train.py", "crash.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    (folder / ".env").write_text("TOKEN=stays-on-the-laptop\n")
