"""What `runbell demo --keep` adds, so that the dashboard has something under way."""

from runbell.client import Client
from runbell.emulator import Emulator, Outcome

_DAY = 86400.0
_RANKER = {"image": "ranker:12", "machine": "g2-standard-24", "accelerator": "NVIDIA_L4:2"}
_PRETRAIN = {"image": "pretrain:3", "machine": "a2-highgpu-8g", "accelerator": "NVIDIA_TESLA_A100:8"}


def populate(client: Client, emulator: Emulator) -> None:
    emulator.script(Outcome(queued=_DAY, running=60), name="pretrain")
    client.submit({"id": "pretrain", "name": "pretrain", "job": _PRETRAIN, "warn": {"queue": "5s"}})

    emulator.script(Outcome(queued=1, running=3600), name="ranker")
    request = {"name": "ranker", "labels": {"team": "search"}, "job": _RANKER}
    client.apply_schedule({"name": "nightly-ranker", "cron": "0 2 * * *", "request": request})
    client.trigger_schedule("nightly-ranker")
