"""Follows a page of the manual as a reader would, from top to bottom.

- A block after the words "as `NAME`:" is saved as that file. Any other Python block is run.
- Each command of an `sh` block is run, and must exit with 0, or with what its comment says: `# Exits 1.`
- Each line of a `text` block must have been printed since the last one, in order. `…` stands for any text.
- A page gets a plain `runbell serve` unless it starts its own.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from runbell.emulator import Emulator
from tests.support.chat import Chat
from tests.support.serving import Serve

SLACK = "https://hooks.slack.com/services/…"
# These need Google Cloud or install something. CI and tests/deploy run the make targets, and with them Keras.
NOT_RUN = re.compile(r"\bgcloud |^(make|pip|source|KERAS_BACKEND=jax) ")
# Prints the shell's variables and folder after a command, so that `export` and `cd` last.
KEEP_STATE = 'code=$?; python -c "import json, os; print(json.dumps(dict(os.environ)))" > "$0"; exit $code'


def commands(text):
    return [line for line in text.replace("\\\n", " ").splitlines() if line.strip()]


class Walkthrough(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.chat = self.enter_context(Chat())
        self.emulator = None
        self.server = None
        self.ran = []
        self._home, self._printed = folder, ""
        (folder / "work").mkdir(exist_ok=True)
        self._env = {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"}
        self._env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env["PWD"] = str(folder / "work")

    def follow(self, page):
        page = page.replace(SLACK, self.chat.channel("slack")["url"])
        for name, language, text in re.findall(r"(?ms)(?:as\s+`([\w./-]+)`:\n\n)?^```(\w*)\n(.*?)^```", page):
            if name:
                Path(self._env["PWD"], name).write_text(text)
            elif language == "python":
                self.run(f"python -c {shlex.quote(text)}")
            elif language == "text":
                self._expect(text)
            elif language == "sh":
                for line in commands(text):
                    if not NOT_RUN.search(line):
                        self.run(line)

    def run(self, line):
        self.ran.append(line)
        if line.startswith("runbell serve"):
            self._serve(shlex.split(line, comments=True)[2:])
            return
        if self.server is None and not re.match(r"(export|cd|runbell (validate|schema)) ", line):
            self._serve([])
        state = self._home / "state.json"
        keeps_state = line.startswith(("export ", "cd "))
        done = subprocess.run(
            ["bash", "-c", f"{line}\n{KEEP_STATE}" if keeps_state else line, state],
            cwd=self._env["PWD"],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )
        expected = re.search(r"# Exits (\d+)", line)
        assert done.returncode == (int(expected[1]) if expected else 0), f"{line}\n{done.stdout}"
        self._printed += done.stdout
        if keeps_state:
            self._env = json.loads(state.read_text())

    def _serve(self, flags):
        if "--project" in flags:
            self.emulator = self.emulator or self.enter_context(Emulator())
            self._env["RUNBELL_EMULATOR_URL"] = self.emulator.url
        self.server = self.enter_context(
            Serve(Path(self._env["PWD"]), *flags, env=self._env, logs=self._home)
        )
        self._env["RUNBELL_URL"] = self.server.url

    def _expect(self, text):
        left = iter(self._printed.splitlines())
        for line in filter(str.strip, text.splitlines()):
            pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("…"))
            assert any(re.search(pattern, each) for each in left), f"No {line!r} in:\n{self._printed}"
        self._printed = ""
