"""A seeded workload for each legacy format. Each sample carries its own number, so any batch can be checked."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Batch = dict[str, torch.Tensor]
PAIR, WINDOW, CROP = 128, 2048, 96
SIZES = {
    "rows": (2**17, 4096),
    "items": (1152, 32),
    "pairs": (327_680, 256),
    "windows": (62_496, 32),
    "crops": (256, 32),
}


@dataclass
class Workload:
    """At `scale` 1, each has about 300 MB."""

    name: str
    scale: int = 1

    def __post_init__(self) -> None:
        self.count, self.batch = SIZES[self.name][0] * self.scale, SIZES[self.name][1]

    @functools.cached_property
    def lengths(self) -> dict[str, Array]:
        """For each field whose length varies."""
        draw: Callable[[int, int], Any] = functools.partial(np.random.default_rng(1).integers, size=self.count)
        if self.name == "items":
            return {"tokens": draw(10, 101)} | dict.fromkeys(["mel", "f0", "mel2ph"], draw(100, 1001))
        if self.name == "pairs":
            return {"src": draw(8, PAIR + 1)} | dict.fromkeys(["tgt", "label"], draw(8, PAIR + 1))
        return {"x": draw(100, 801)} if self.name == "crops" else {}

    @functools.cached_property
    def offsets(self) -> dict[str, Array]:
        return {name: np.cumsum(np.append(0, lengths)) for name, lengths in self.lengths.items()}

    @functools.cached_property
    def values(self) -> dict[str, Array]:
        """Each field's rows, end to end."""
        rng, numbers = np.random.default_rng(2), np.arange(self.count)
        rows = {name: int(offsets[-1]) for name, offsets in self.offsets.items()}
        if self.name == "rows":
            x = rng.integers(0, 0x3C00, (self.count, 1280), np.uint16)
            x[:, 0], x[:, 1] = divmod(numbers, 4096)
            return {"x": x.view(np.float16)}
        if self.name == "items":
            whole = {name: rng.integers(1, 100, rows[name]) for name in ("tokens", "mel2ph")}
            real = {"mel": rng.random((rows["mel"], 128), np.float32), "f0": rng.random(rows["f0"], np.float32)}
            return whole | real | {"spk_id": numbers}
        if self.name == "crops":
            frames = rng.random((rows["x"], 768), np.float32)
            frames[:, 0] = np.arange(len(frames))
            return {"x": frames}
        if self.name == "pairs":
            tokens = {name: rng.integers(1, 50_257, count, np.int32) for name, count in rows.items()}
            marked, starts = tokens["src"], self.offsets["src"][:-1]
        else:
            tokens = {"tokens": rng.integers(1, 50_257, self.count * WINDOW + 1).astype(np.int32)}
            marked, starts = tokens["tokens"], numbers * WINDOW
        marked[starts], marked[starts + 1] = divmod(numbers, 4096)
        return tokens if self.name == "pairs" else {"tokens": marked.astype(np.uint16)}

    def sample(self, number: int) -> dict[str, Array]:
        """A window has one token more than its length; a crop's sample is the whole utterance."""
        if self.name == "windows":
            return {"tokens": self.values["tokens"][number * WINDOW :][: WINDOW + 1]}
        cuts = {name: slice(*offsets[number : number + 2]) for name, offsets in self.offsets.items()}
        return {name: values[cuts.get(name, number), ...] for name, values in self.values.items()}

    def shuffled(self, seed: int) -> Iterator[Array]:
        """Endless batches of indices, for the contenders that have no sampler."""
        rng = np.random.default_rng(seed)
        while True:
            yield from rng.permutation(self.count).reshape(-1, self.batch)

    def crop_starts(self, indices: Array, rng: np.random.Generator) -> Array:
        starts: Array = self.offsets["x"][indices] + rng.integers(self.lengths["x"][indices] - CROP + 1)
        return starts

    def check(self, batch: Batch) -> list[int]:
        """Compare a batch with slices of the source. Returns its samples' numbers."""
        if self.name == "crops":
            starts = batch["x"][:, 0, 0].long().numpy()
            numbers = self.offsets["x"].searchsorted(starts, "right") - 1
            samples = [
                {"x": self.sample(n)["x"][at - self.offsets["x"][n] :][:CROP]}
                for n, at in zip(numbers, starts, strict=True)
            ]
        else:
            key = {"rows": "x", "items": "spk_id", "pairs": "src", "windows": "input_ids"}[self.name]
            marks = (batch[key].view(torch.int16) if self.name == "rows" else batch[key]).numpy().astype(np.int64)
            numbers = marks if self.name == "items" else marks[:, 0] * 4096 + marks[:, 1]
            samples = list(map(self.sample, numbers))
        wanted = self.finish({name: [sample[name] for sample in samples] for name in samples[0]})
        same = batch.keys() == wanted.keys() and all(
            found.is_contiguous() and found.dtype == wanted[key].dtype and torch.equal(found, wanted[key])
            for key, found in batch.items()
        )
        if not same or len(numbers) != self.batch:
            raise AssertionError(f"a wrong batch of {self.name}")
        return list(numbers)

    def finish(self, columns: dict[str, Any]) -> Batch:
        """Each field's samples, as a list or an array, into the batch that a trainer wants."""
        if self.name == "windows":
            tokens = np.asarray(columns["tokens"])
            arrays = {"input_ids": tokens[:, :-1].astype(np.int64), "target_ids": tokens[:, 1:].astype(np.int64)}
        elif self.name == "pairs":
            arrays = {name: np.zeros((self.batch, PAIR), np.int64) for name in columns}
            for name, samples in columns.items():
                lengths = np.fromiter(map(len, samples), np.int16)
                arrays[name][np.arange(PAIR, dtype=np.int16) < lengths[:, None]] = np.concatenate(samples)
        else:
            padded = self.lengths if self.name == "items" else ()
            arrays = {
                name: _pad(samples) if name in padded else np.asarray(samples) for name, samples in columns.items()
            }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _pad(samples: list[Array]) -> Array:
    batch = np.empty((len(samples), max(map(len, samples)), *samples[0].shape[1:]), samples[0].dtype)
    for number, sample in enumerate(samples):
        batch[number, : len(sample)], batch[number, len(sample) :] = sample, 0
    return batch
