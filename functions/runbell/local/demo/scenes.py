"""The demo's scenes, and the throwaway server that they play on."""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runbell.emulator import Emulator, Outcome
from runbell.local.demo import train
from runbell.local.demo.chat_room import ChatRoom
from runbell.local.embedded import Embedded

Job = Mapping[str, Any]


class WrongEnding(Exception):
    """A scene's job did not end as the scene says."""


@dataclass(frozen=True)
class Scene:
    title: str
    about: str
    request: dict[str, Any]
    conclude: Callable[[Job, Emulator], str]
    """Checks the finished job, and says what it shows. Raises WrongEnding."""
    prepare: Callable[[Emulator], None] | None = None
    write_folder: Callable[[Path], None] | None = None
    """Fills the folder that is sent as the request's `source`."""
    show_logs: bool = False
    show_curves: bool = False
    alerts: int = 1


@contextmanager
def stage() -> Iterator[tuple[str, Emulator, ChatRoom]]:
    """A server's URL, emulator and channel. It knows nothing of the user's settings, and leaves nothing."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("RUNBELL_")}
    try:
        with tempfile.TemporaryDirectory(prefix="runbell-demo-") as folder, ChatRoom() as chat:
            channel = {"kind": "slack", "url": chat.url, "default": True, "digest": 0}
            os.environ["RUNBELL_CHANNELS"] = json.dumps({"ml-team": channel})
            with Embedded(Path(folder), port=0, tick=0.5) as server:
                assert server.emulator
                yield server.url, server.emulator, chat
    finally:
        os.environ.pop("RUNBELL_CHANNELS", None)
        os.environ.update(hidden)


def _expect(held: bool, what: str) -> None:
    if not held:
        raise WrongEnding(f"Expected {what}.")


def _program(module: str) -> dict[str, Any]:
    script = Path(__file__).with_name(f"{module}.py")
    return {"image": "local", "command": [sys.executable, "-I", "-u", str(script)]}


def _trained(job: Job, emulator: Emulator) -> str:
    _expect(job["state"] == "succeeded", "the job to succeed")
    saved = emulator.data_dir / "storage" / job["output"].removeprefix("gs://") / "model" / "model.json"
    _expect(saved.is_file(), "a model in the output directory")
    _expect(set(job["metrics"]) == {"loss", "val_loss"}, "its losses among the job's metrics")
    score = train.accuracy(json.loads(saved.read_text()), train.points(500, seed=3))
    _expect(score > 0.9, "a model that has learned")
    return f"The saved model gets {score:.0%} of 500 unseen points right."


def _levelled_off(job: Job, _: Emulator) -> str:
    _expect((job["state"], job["cause"]) == ("stopped", "plateau"), "a stop on a plateau")
    return "Runbell read the trainer's TensorBoard files, and spared it the remaining epochs."


def _diagnosed(job: Job, _: Emulator) -> str:
    _expect((job["state"], job["cause"]) == ("failed", "user_code"), "a failure in the job's own code")
    tail = job["log_tail"]
    _expect(bool(tail) and tail[-1].startswith("ValueError"), "the log tail to end in the exception")
    _expect(not any("it/s" in line for line in tail), "no progress bars in the log tail")
    return "You get the cause and the exception, without the bars. A bug is not retried."


def _run_out_of_gpus(emulator: Emulator) -> None:
    emulator.script(Outcome(end="stockout", queued=1.5), name="fine-tune", location="us-central1")
    emulator.script(Outcome(queued=0.7, running=1.5), name="fine-tune", location="us-east4")


def _moved(job: Job, _: Emulator) -> str:
    path = [(attempt["location"], attempt["cause"]) for attempt in job["attempts"]]
    _expect(path == [("us-central1", "stockout"), ("us-east4", None)], "a stockout, then us-east4")
    _expect(job["state"] == "succeeded", "the second attempt to succeed")
    return "One job, two attempts: it moved to us-east4 by itself."


def _write_project(folder: Path) -> None:
    shutil.copy(Path(__file__).with_name("folder_job.py"), folder / "fit.py")
    (folder / "raw.txt").write_text("area price\n50 160\n80 250\n120 370\n")
    (folder / ".env").write_text("TOKEN=stays-on-the-laptop\n")


def _ran_in_copy(job: Job, emulator: Emulator) -> str:
    _expect(job["state"] == "succeeded", "the program to find what its setup made")
    [archive] = (emulator.data_dir / "storage").rglob("*.tar.gz")
    with tarfile.open(archive) as tar:
        _expect(tar.getnames() == ["fit.py", "raw.txt"], "the code and data in the archive, and no .env")
    return "The code and its data went along, and .env stayed behind. No image was built."


SCENES = [
    Scene(
        "Train a model",
        "A small neural network, really trained by a process on this machine.",
        {"id": "rings", "name": "rings", "job": {**_program("train"), "output": "gs://demo/rings"}},
        _trained,
        show_logs=True,
    ),
    Scene(
        "Stop on a plateau",
        f"The same network on noisy labels, set to train for {train.NOISY_EPOCHS} epochs.",
        {
            "id": "noisy",
            "name": "noisy",
            "job": {**_program("train"), "args": ["--noisy"], "output": "gs://demo/noisy"},
            "early_stopping": {"metric": "val_loss", "goal": "min", "patience": 3},
        },
        _levelled_off,
        show_curves=True,
    ),
    Scene(
        "Hear why a job crashed",
        "This one prints 400 progress bars, then meets a bad row.",
        {"id": "load-data", "name": "load-data", "job": _program("crash")},
        _diagnosed,
    ),
    Scene(
        "Run a folder",
        "As with `runbell run --source . --setup COMMAND`: the job runs in an uploaded copy.",
        {
            "id": "houses",
            "name": "houses",
            "setup": "tr ' ' , < raw.txt > prices.csv",
            "job": {"image": "local", "command": ["python", "fit.py"]},
        },
        _ran_in_copy,
        write_folder=_write_project,
        show_logs=True,
    ),
    Scene(
        "Get past a stockout",
        "A simulated GPU job finds us-central1 full. Its retry.fallbacks name us-east4.",
        {
            "id": "fine-tune",
            "name": "fine-tune",
            "location": "us-central1",
            "job": {"image": "fine-tune:7", "machine": "g2-standard-8", "accelerator": "NVIDIA_L4:1"},
            "retry": {"fallbacks": [{"location": "us-east4"}]},
        },
        _moved,
        prepare=_run_out_of_gpus,
        alerts=2,
    ),
]
