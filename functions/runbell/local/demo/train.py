"""The demo's training job: a small neural network learns to tell a ring of points from its centre."""

import json
import math
import os
import random
import struct
import sys
import time
from pathlib import Path

HIDDEN = 8
EPOCHS, NOISY_EPOCHS = 20, 120

Point = tuple[float, float, int]
Model = dict[str, list[float]]


def points(count: int, seed: int) -> list[Point]:
    dice = random.Random(seed)
    made = []
    for number in range(count):
        label = number % 2
        radius, angle = dice.gauss(1.5 if label else 0.5, 0.22), dice.uniform(0, math.tau)
        made.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return made


def predict(model: Model, x: float, y: float) -> tuple[float, list[float]]:
    """The chance that the point is on the ring, and the hidden layer's values."""
    hidden = [math.tanh(model["x"][i] * x + model["y"][i] * y + model["bias"][i]) for i in range(HIDDEN)]
    score = sum(weight * value for weight, value in zip(model["out"], [*hidden, 1], strict=True))
    return 1 / (1 + math.exp(-score)), hidden


def accuracy(model: Model, data: list[Point]) -> float:
    return sum(round(predict(model, x, y)[0]) == label for x, y, label in data) / len(data)


def learn(model: Model, x: float, y: float, label: int, rate: float) -> float:
    """One step of gradient descent. Returns the loss before it."""
    chance, hidden = predict(model, x, y)
    step = rate * (chance - label)
    for i, value in enumerate(hidden):
        back = step * model["out"][i] * (1 - value * value)
        model["out"][i] -= step * value
        for layer, signal in (("x", x), ("y", y), ("bias", 1)):
            model[layer][i] -= back * signal
    model["out"][HIDDEN] -= step
    return -math.log(chance if label else 1 - chance)


def loss_on(model: Model, data: list[Point]) -> float:
    return -sum(math.log(1 - abs(label - predict(model, x, y)[0])) for x, y, label in data) / len(data)


def report(folder: str, epoch: int, name: str, number: float) -> None:
    """Appends to an event file as Keras' TensorBoard callback does, so that the demo needs no library."""
    tag = f"epoch_{name}".encode()
    value = bytes([0x0A, len(tag)]) + tag + struct.pack("<Bf", 0x15, number)
    summary = bytes([0x0A, len(value)]) + value
    event = struct.pack("<BdBBBB", 0x09, time.time(), 0x10, epoch, 0x2A, len(summary)) + summary
    path = Path(os.environ["AIP_TENSORBOARD_LOG_DIR"], folder, "events.out.tfevents.demo")
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(_checksummed(struct.pack("<Q", len(event))) + _checksummed(event))


def _checksummed(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def train(training: list[Point], rate: float, epochs: int, print_every: int) -> None:
    """At most 128 epochs, since `report` gives the step one byte. The pause makes it slow enough to watch."""
    dice = random.Random(0)
    sizes = {"x": HIDDEN, "y": HIDDEN, "bias": HIDDEN, "out": HIDDEN + 1}
    model = {layer: [dice.gauss(0, 0.5) for _ in range(size)] for layer, size in sizes.items()}
    validation = points(200, seed=2)
    for epoch in range(epochs):
        time.sleep(0.1)
        loss = sum(learn(model, *point, rate) for point in training) / len(training)
        score = accuracy(model, validation)
        if (epoch + 1) % print_every == 0:
            print(f"epoch {epoch + 1}/{epochs}  loss {loss:.3f}  val_accuracy {score:.2f}")
        (Path(os.environ["AIP_MODEL_DIR"]) / "model.json").write_text(json.dumps(model))
        report("train", epoch, "loss", loss)
        report("validation", epoch, "loss", loss_on(model, validation))
        report("validation", epoch, "accuracy", score)


def mislabelled(data: list[Point]) -> list[Point]:
    """Gets every fifth label wrong, which puts a floor under the loss."""
    return [(x, y, label ^ (index % 5 == 0)) for index, (x, y, label) in enumerate(data)]


if __name__ == "__main__":
    if sys.argv[1:] == ["--noisy"]:
        train(mislabelled(points(400, seed=1)), 0.03, NOISY_EPOCHS, print_every=20)
    else:
        train(points(400, seed=1), float(sys.argv[1]), EPOCHS, print_every=4)
