"""The command, through its own parser and a real server on the rig's clock."""

import signal

import pytest
from typer.testing import CliRunner

from runbell import cli
from runbell.emulator import Outcome
from runbell.local.http import serving
from runbell.local.processes import listen


@pytest.fixture
def runbell(rig, monkeypatch):
    def run(*words, code=0, stdin=None):
        result = CliRunner().invoke(cli._app(), words, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    rig.emulator.script(Outcome("never"))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    with listen(0) as listener, serving(rig.services, listener) as url:
        monkeypatch.setenv("RUNBELL_URL", url)
        yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
