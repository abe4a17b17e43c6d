"""Event files for the rig, framed by TensorBoard's own writer."""

import io

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


def records(values, first=0, tag="epoch_loss", time=1.0, every=1):
    written = io.BytesIO()
    for index, value in enumerate(values):
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        event = Event(wall_time=time, step=first + index * every, summary=summary)
        RecordWriter(written).write(event.SerializeToString())
    return written.getvalue()


def log(rig, data, job_id="one", file="validation/events.out.tfevents.1"):
    rig.emulator.write(f"gs://out/{job_id}/logs/{file}", data, append=True)


class Trainer:
    """One process, which names and dates its files as TensorFlow does, by the rig's clock."""

    def __init__(self, rig, host="host", directory="one", name="{time}.{host}.7.{serial}.v2"):
        self._rig, self._host, self._directory, self._name = rig, host, directory, name
        self._files, self._steps = {}, {}

    def report(self, *values, tag="epoch_loss", folder="validation", first=None, every=1):
        now = self._rig.clock.now
        name = self._name.format(time=int(now), host=self._host, serial=len(self._files))
        file = self._files.setdefault(folder, f"{folder}/events.out.tfevents.{name}")
        first = self._steps.get((folder, tag), 0) if first is None else first
        self._steps[folder, tag] = first + len(values) * every
        log(self._rig, records(values, first, tag, now, every), self._directory, file)
        return self


def curves(rig, job_id="one"):
    found = rig.http.get(f"/v1/jobs/{job_id}/metrics").json["metrics"]
    return {name: [point["value"] for point in points] for name, points in found.items()}


def metric_warnings(rig, job_id="one"):
    details = (event["detail"] for event in rig.events(".warning") if event["job"]["id"] == job_id)
    return [detail["message"] for detail in details if detail["code"] == "metric"]
