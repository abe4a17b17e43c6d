import dataclasses
import re

from runbell.cli.display import demo as player
from runbell.local.demo import scenes
from tests.support.command import Command


def test_the_demo_shows_each_ending_whatever_the_users_settings_and_leaves_nothing(tmp_path):
    settings = {"RUNBELL_CHANNELS": "not json", "RUNBELL_LOCATION": "no such place", "TMPDIR": str(tmp_path)}
    done = Command("not a url", tmp_path)("demo", **settings)
    losses = [float(loss) for loss in re.findall(r"epoch \d/8  loss (\S+)", done.stdout)]
    assert len(losses) == 8
    assert losses[-1] < losses[0] / 2
    endings = [
        "rings succeeded",
        "noisy stopped (plateau)",
        "o val_loss",
        "load-data failed (user_code)",
        "ValueError",
        "Left out (may hold secrets): .env",
        "files: fit.py prices.csv raw.txt",
        "3 houses, slope 3.00",
        "stockout",
        "fine-tune succeeded",
    ]
    assert re.search(".*".join(map(re.escape, endings)), done.stdout, re.DOTALL), done.stdout
    alerts = re.findall(r"Alert in the channel ml-team\n  │ \S+ (\S+ \w+)", done.stdout)
    assert alerts == [
        "rings succeeded",
        "noisy stopped",
        "load-data failed",
        "houses succeeded",
        "fine-tune will",
        "fine-tune succeeded",
    ]
    assert "  │ ValueError" in done.stdout
    assert done.stderr == ""
    assert list(tmp_path.iterdir()) == []


def test_the_demo_fails_when_a_job_ends_otherwise(monkeypatch, capsys):
    crashing = dataclasses.replace(scenes.SCENES[0], request={"image": "local", "command": ["false"]})
    monkeypatch.setattr(scenes, "SCENES", [crashing])
    monkeypatch.setattr(player, "Signals", lambda: None)  # The test runner keeps its own handlers.
    assert player.show_demo() == 1
    assert "Expected the job to succeed" in capsys.readouterr().err
