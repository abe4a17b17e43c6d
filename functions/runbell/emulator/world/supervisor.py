"""Runs one local job's replicas, detached, so that they outlive a killed emulator.

It is started as a script, imports nothing of runbell, and talks only through files in its folder:
it reads `plan.json`, appends to `output.jsonl`, obeys `cancel`, and last of all writes `result.json`.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

POLL_SECONDS = 0.03
GRACE_SECONDS = 2.0
MAX_LINE_BYTES = 256 * 1024  # Cloud Logging's limit on an entry.


class Supervisor:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = (folder / "output.jsonl").open("a")
        self.writing = threading.Lock()
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.readers: list[threading.Thread] = []

    def run(self) -> None:
        plan = json.loads((self.folder / "plan.json").read_text())
        try:
            result = self.start(plan["replicas"]) or self.wait(plan["timeout"])
        finally:
            self.end_processes()
        for reader in self.readers:
            reader.join(GRACE_SECONDS)  # A process that left its group may hold the pipe for ever.
        draft = self.folder / "result.draft"
        draft.write_text(json.dumps(result | {"at": time.time_ns()}))
        draft.replace(self.folder / "result.json")

    def start(self, replicas: list[dict[str, Any]]) -> dict[str, Any] | None:
        for replica in replicas:
            task = replica["task"]
            try:
                process = subprocess.Popen(
                    replica["command"],
                    env=os.environ | replica["env"],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    process_group=0,
                )
            except (OSError, ValueError) as problem:
                self.write(task, "ERROR", f"Cannot start the command: {problem}")
                return {"end": "failed", "replica": task, "status": 128, "reason": "StartError"}
            self.processes[task] = process
            for pipe, severity in ((process.stdout, "INFO"), (process.stderr, "ERROR")):
                reader = threading.Thread(target=self.copy, args=(pipe, task, severity), daemon=True)
                reader.start()
                self.readers.append(reader)
        return None

    def wait(self, timeout: float | None) -> dict[str, Any]:
        deadline = time.monotonic() + (timeout or float("inf"))
        primary = next(iter(self.processes))
        while True:
            for task, process in list(self.processes.items()):
                if (code := process.poll()) is None:
                    continue
                # Clear up its children now: later, the group's id could be someone else's.
                signal_group(self.processes.pop(task), signal.SIGKILL)
                if code:
                    status = code if code > 0 else 128 - code
                    return {"end": "failed", "replica": task, "status": status, "reason": "Error"}
                if task == primary:
                    return {"end": "succeeded"}
            if (self.folder / "cancel").exists() or not self.folder.exists() or time.monotonic() > deadline:
                return {"end": "cancelled"}
            time.sleep(POLL_SECONDS)

    def end_processes(self) -> None:
        for process in self.processes.values():
            signal_group(process, signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS
        for process in self.processes.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            signal_group(process, signal.SIGKILL)
            process.wait()

    def copy(self, pipe: IO[bytes], task: str, severity: str) -> None:
        while line := pipe.readline(MAX_LINE_BYTES):
            self.write(task, severity, line.decode(errors="replace").rstrip("\r\n"))

    def write(self, task: str, severity: str, text: str) -> None:
        with self.writing:
            print(json.dumps([time.time_ns(), task, severity, text]), file=self.output, flush=True)


def signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


if __name__ == "__main__":
    run_folder = Path(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: (run_folder / "cancel").touch())
    Supervisor(run_folder).run()
