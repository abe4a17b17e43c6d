"""Plays the demo's scenes through the same client and display as `runbell run`."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

from runbell import formats
from runbell.cli.display import charts, views
from runbell.cli.display.progress import Progress, Signals
from runbell.cli.display.source import ShownFolders
from runbell.cli.exits import Exit, Interrupted, note
from runbell.client import Client
from runbell.client.submission import Submission
from runbell.emulator import Emulator
from runbell.local.demo import extra_jobs, scenes
from runbell.local.demo.chat_room import ChatRoom

SCENE_TIMEOUT = 40.0
LOG_INTERVAL = 0.6
"""Only the demo reads this emulator's logs, so it can spend the quota faster."""


def show_demo(keep: bool = False) -> int:
    screen = views.Screen()
    screen.say(("Runbell demo", "bold"), ("  on a local Vertex AI emulator, with no cloud account", "dim"))
    Signals()
    with scenes.stage() as (url, emulator, chat):
        client = Client(url)
        played = [
            _play(number, scene, client, emulator, chat) for number, scene in enumerate(scenes.SCENES, 1)
        ]
        screen.say()
        screen.say(("$ runbell list", "bold"))
        views.show_jobs(screen, list(client.list()))
        if keep:
            extra_jobs.populate(client, emulator)
            _stay_up(screen, url)
    if not all(played):
        note(f"{played.count(False)} of {len(played)} jobs did not end as intended.")
        return Exit.FAILED
    screen.say()
    screen.say("Now run one of your own. Start ", ("runbell serve", "bold"), ", and in another terminal:")
    screen.say(("  runbell run --image local -- python -c \"print('hello')\"", "bold"))
    return Exit.OK


def _stay_up(screen: views.Screen, url: str) -> None:
    with suppress(Interrupted):
        screen.say()
        screen.say(
            "Added a running job, a stuck one and a schedule. To use this server from another terminal:"
        )
        screen.say((f"  export RUNBELL_URL={url}", "bold"))
        screen.say("The dashboard is at ", (f"{url}/", "bold"), " until you press Ctrl-C.")
        while True:
            time.sleep(3600)


def _play(number: int, scene: scenes.Scene, client: Client, emulator: Emulator, chat: ChatRoom) -> bool:
    screen = views.Screen()
    screen.say()
    screen.say((f"{number}/{len(scenes.SCENES)}  {scene.title}", "bold blue"))
    screen.say((scene.about, "dim"))
    if scene.prepare:
        scene.prepare(emulator)
    follower = client._follow(_submit(scene, client, screen), logs=scene.show_logs, replica="workerpool0-0")
    follower.log_interval = LOG_INTERVAL
    progress = Progress(follower, screen)
    try:
        progress.follow(SCENE_TIMEOUT)
        progress.show_ending()
        if scene.show_curves:
            screen.say((f"$ runbell metrics {follower.job['id']}", "bold"))
            charts.show_curves(screen, client.metrics(follower.job["id"]))
        for _ in range(scene.alerts):
            _show_alert(screen, chat.next_alert())
        screen.say((scene.conclude(follower.job, emulator), "green"))
    except (TimeoutError, scenes.WrongEnding) as error:
        note(f"{scene.title}: {error}")
        return False
    return True


def _submit(scene: scenes.Scene, client: Client, screen: views.Screen) -> views.Job:
    if scene.write_folder is None:
        return client.submit(scene.request)
    with tempfile.TemporaryDirectory(prefix="runbell-demo-") as folder:
        scene.write_folder(Path(folder))
        submission = Submission(formats.from_value({**scene.request, "source": folder}))
        return client._send(submission.with_archive(ShownFolders(client._transport, screen.say)))


def _show_alert(screen: views.Screen, lines: list[str]) -> None:
    screen.say(("  ┌ Alert in the channel ml-team", "magenta"))
    for line in lines:
        screen.say(("  │ ", "magenta"), line)
