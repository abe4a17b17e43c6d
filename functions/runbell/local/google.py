"""Google's Firestore and Pub/Sub emulators: finding them and running them."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from runbell.core.errors import InvalidInput
from runbell.local.processes import Child

if TYPE_CHECKING:
    from runbell.local.google_clients import Topics

_INSTALL = "gcloud components install cloud-firestore-emulator pubsub-emulator"
_INSTALL_APT = "apt-get install google-cloud-cli-firestore-emulator google-cloud-cli-pubsub-emulator"
_FIRESTORE_MAIN = "com.google.cloud.datastore.emulator.firestore.CloudFirestore"


class EmulatorsMissing(InvalidInput):
    pass


class GoogleEmulators:
    """Both emulators, while the context lasts. They keep nothing on disk."""

    def __init__(self) -> None:
        firestore = _jar("cloud-firestore-emulator/cloud-firestore-emulator.jar")
        pubsub = _jar("pubsub-emulator/lib/cloud-pubsub-emulator-*.jar")
        # Running Java directly skips gcloud's start-up and its network checks.
        java = [_java(), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
        self._firestore = Child("The Firestore emulator", [*java, "-cp", firestore, _FIRESTORE_MAIN])
        self._pubsub = Child("The Pub/Sub emulator", [*java, "-jar", pubsub])
        self.env = {
            "FIRESTORE_EMULATOR_HOST": self._firestore.address,
            "PUBSUB_EMULATOR_HOST": self._pubsub.address,
        }

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for child in (self._firestore, self._pubsub):
                stack.callback(child.kill)
                child.start()
            # Google's clients are slow to load, and a server on SQLite needs none of them.
            from runbell.local import google_clients

            self._firestore.wait_until_listening()
            self._pubsub.wait_until_listening()
            google_clients.check_firestore(self._firestore.address)
            google_clients.check_pubsub(self._pubsub.address)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def topics(self, project: str, deployment: str) -> "Topics":
        from runbell.local.google_clients import Topics

        return Topics(self._pubsub.address, project, deployment)


def _jar(pattern: str) -> str:
    gcloud = shutil.which("gcloud")
    if gcloud is None:
        raise EmulatorsMissing(
            "Google's emulators come with the Google Cloud CLI, and gcloud is not on PATH. "
            f"Install it, then run: {_INSTALL}"
        )
    platform = Path(gcloud).resolve().parents[1] / "platform"
    jars = sorted(platform.glob(pattern))
    if not jars:
        raise EmulatorsMissing(
            f"Google's emulators are not in {platform}. Run: {_INSTALL} (or, if apt installed gcloud: "
            f"{_INSTALL_APT})"
        )
    return str(jars[-1])


def _java() -> str:
    java = shutil.which("java")
    if java is None:
        raise EmulatorsMissing(
            "Google's emulators need Java, and java is not on PATH. "
            "Run: apt-get install default-jre-headless (or, on macOS: brew install openjdk)"
        )
    return java
