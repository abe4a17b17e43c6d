"""A real `runbell serve` process, and waiting for what it does."""

import os
import re
import subprocess
import sys
import time

import pytest
import requests


def until(condition, timeout=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"The condition did not hold within {timeout} s")
        time.sleep(0.05)
    return value


def job_in(url, job_id, *states):
    """The job, once it is in one of the states."""

    def reached():
        job = requests.get(f"{url}/v1/jobs/{job_id}", timeout=30).json()
        return job.get("state") in states and job

    return until(reached)


def ended(url, job_id):
    return job_in(url, job_id, "succeeded", "failed", "cancelled", "stopped")


class Serve:
    """Runs in `folder`, and is stopped when the context ends."""

    def __init__(self, folder, *flags, env=None, logs=None):
        self._log = (logs or folder) / f"serve-{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "runbell", "serve", "--port=0", *flags],
                cwd=folder,
                env=os.environ | (env or {}),
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()

    @property
    def output(self):
        return self._log.read_text()

    @property
    def url(self):
        """Waits until it is serving."""
        until(lambda: "Ctrl-C" in self.output or self.process.poll() is not None, timeout=120)
        assert self.process.poll() is None, self.output
        return re.search(r"serving on (\S+)", self.output)[1]
