"""What each role runs: a container, or Python packages."""

from runbell.core.job.request import Body
from runbell.formats.document.fields import Field
from runbell.formats.names import read_output
from runbell.formats.vertex.job_spec import MAX_PACKAGES, read_image
from runbell.formats.vertex.protos import Message, read_words

JOB_DIR = "--job-dir"
CONTAINER_KEYS = {"containerCommand": "command", "containerArgs": "args"}
# The runtime versions whose TensorFlow has a prebuilt image.
_PREBUILT = {
    **{version: version.replace(".", "-") for version in ("1.15", *(f"2.{n}" for n in (*range(1, 10), 11)))},
    **{f"2.{n}": f"2-{n}.py310" for n in range(12, 18)},
}


class Program:
    def __init__(self, training: Message, master: dict[str, Field]) -> None:
        self.training = training
        self.given = training.given
        self.master = master
        self.is_package = "pythonModule" in self.given or "packageUris" in self.given

    def task(self, role: str, config: dict[str, Field], machine: Body) -> Body:
        """A pool's containerSpec or pythonPackageSpec."""
        image = self._image(config, machine)
        source = config if config.keys() & {"imageUri", *CONTAINER_KEYS} else self.master
        own = {key: source[key] for key in CONTAINER_KEYS if key in source}
        for field in own.values():
            if source is not config:
                field.warn(f"is also used for {role}, which has no image of its own")
            if "args" in self.given:
                field.refuse("cannot be given together with args. Put the arguments in containerArgs")
            elif self.is_package:
                field.refuse("does not go with pythonModule or packageUris. Write args, or remove those")
        words = {CONTAINER_KEYS[key]: read_words(field) for key, field in own.items()}
        if "args" in self.given:
            words["args"] = read_words(self.given["args"])
        words["args"] = self._with_job_dir(words.get("args", []))
        words = {key: value for key, value in words.items() if value}
        if self.is_package:
            return {"pythonPackageSpec": {"executorImageUri": image, **self._package(), **words}}
        return {"containerSpec": {"imageUri": image, **words}}

    def _image(self, config: dict[str, Field], machine: Body) -> str | None:
        field = config.get("imageUri") or self.master.get("imageUri")
        if python := self.given.get("pythonVersion"):
            python.warn("is left out, since the image decides the version of Python")
        if field is None:
            return self._prebuilt(machine)
        if runtime := self.given.get("runtimeVersion"):
            runtime.warn("is left out, since the image decides what is installed")
        if self.is_package:
            field.warn("becomes the executorImageUri, which must be one of Vertex AI's prebuilt images")
        return read_image(field)

    def _prebuilt(self, machine: Body) -> str | None:
        runtime, accelerator = self.given.get("runtimeVersion"), machine.get("acceleratorType", "")
        if not self.is_package:
            self.training.field.refuse(
                "does not say what to run. Add masterConfig.imageUri or pass --image; "
                "for Python packages, add packageUris and pythonModule"
            )
            return None
        version = _PREBUILT.get(runtime.text() or "") if runtime else None
        if runtime is None or version is None or accelerator.startswith("TPU"):
            (runtime or self.training.field).refuse(
                "has no known image on Vertex AI to run the packages. "
                "Name a prebuilt training image in masterConfig.imageUri, or pass --image"
            )
            return None
        image = f"us-docker.pkg.dev/vertex-ai/training/tf-{'gpu' if accelerator else 'cpu'}.{version}:latest"
        runtime.warn(
            f"becomes {image}, a TensorFlow image. For another, such as scikit-learn's, pass --image"
        )
        return image

    def _package(self) -> Body:
        module, packages = self.given.get("pythonModule"), self.given.get("packageUris")
        if module is None:
            self.training.field.refuse("has no pythonModule. Add it")
        problem = "is not in Cloud Storage. Upload the package, and write gs://BUCKET/PATH"
        uris = [item.matching(r"gs://.+", problem) for item in packages.items()] if packages else []
        if not 1 <= len(uris) <= MAX_PACKAGES:
            self.training.at("packageUris").refuse(
                f"needs 1 to {MAX_PACKAGES} packageUris. List the gs:// packages"
            )
        return {"packageUris": uris, "pythonModule": module.text() if module else None}

    def _with_job_dir(self, args: list[str]) -> list[str]:
        field = self.given.get("jobDir")
        if field is None or (directory := read_output(field)) is None:
            return args
        if any(arg.partition("=")[0] == JOB_DIR for arg in args):
            field.warn(f"becomes the output directory. The arguments keep their own {JOB_DIR}")
            return args
        field.warn(f"becomes the output directory, and {JOB_DIR} is added to the arguments")
        return [*args, JOB_DIR, directory]
