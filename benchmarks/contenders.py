"""shardset and the fastest of its peers. Each writes a workload into a folder, and reads endless shuffled batches."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.utils.data import DataLoader, Dataset
from workloads import CROP, PAIR, WINDOW, Array, Batch, Workload

from shardset.format import Writer
from shardset.readers import Crops, Items, Loader, Reader, Rows, Windows

Fetch = Callable[[Array], Batch]


class Contender:
    """`variants` maps each way of reading to its class: "ours", "documented", "raw" or "legacy"."""

    variants: ClassVar[Mapping[str, str]]
    lacks: ClassVar[tuple[str, ...]] = ()

    def __init__(self, work: Workload, folder: Path) -> None:
        self.work, self.folder, self.rng = work, folder, np.random.default_rng(3)

    def write(self) -> None:
        raise NotImplementedError

    def open(self, variant: str) -> Fetch:
        raise NotImplementedError

    def batches(self, variant: str, seed: int) -> Iterator[Batch]:
        return map(self.open(variant), self.work.shuffled(seed))

    def remember_types(self) -> None:
        """For the peers that store bare elements."""
        types = {name: (values.dtype, values.shape[1:]) for name, values in self.work.values.items()}
        (self.folder / "types").write_bytes(pickle.dumps(types))

    def types(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        types: dict[str, tuple[Any, tuple[int, ...]]] = pickle.loads((self.folder / "types").read_bytes())
        return types

    def crop_rows(self, indices: Array) -> Array:
        return (self.work.crop_starts(indices, self.rng)[:, None] + np.arange(CROP)).ravel()


def endless(loader: Iterable[Any]) -> Iterator[Batch]:
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield batch if isinstance(batch, dict) else {"x": batch}


class OneByOne(Dataset[Any]):
    """A user's own class around a reader."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def __len__(self) -> int:
        return len(self.reader)

    def __getitem__(self, index: int) -> Any:
        return self.reader[index]


class Shardset(Contender):
    variants: ClassVar = {"Loader": "ours", "DataLoader": "ours", "reader[i]": "ours"}

    def write(self, shards: int = 16) -> None:
        values = self.work.values
        largest = max(array.nbytes for array in values.values()) // (2 if self.work.name == "pairs" else 1)
        with Writer(self.folder, shard_size=largest // shards) as writer:
            writer.extend(values, lengths=self.work.lengths or {name: [len(rows)] for name, rows in values.items()})

    def reader(self, source: Any = None) -> Reader:
        source, name = source or self.folder, self.work.name
        if name == "windows":
            rename = {"tokens": "input_ids", "tokens.next": "target_ids"}
            return Windows(source, WINDOW, shift=1, dtype=torch.int64, rename=rename)
        if name == "pairs":
            return Items(source, length=PAIR, dtype=torch.int64)
        return Crops(source, CROP) if name == "crops" else Rows(source) if name == "rows" else Items(source)

    def batches(self, variant: str, seed: int) -> Iterator[Batch]:
        if variant != "Loader":
            dataset = self.reader() if variant == "DataLoader" else OneByOne(self.reader())
            return endless(DataLoader(dataset, self.work.batch, shuffle=True))
        return iter(Loader(self.reader(), self.work.batch, seed=seed, epochs=None))


class Memmap(Contender):
    """One flat .npy a field, with no shards and no checks, gathered by numpy or by torch's threads."""

    variants: ClassVar = {"numpy": "raw", "torch": "raw"}

    def write(self) -> None:
        for name, values in self.work.values.items():
            np.save(self.folder / name, np.concatenate([values, np.zeros_like(values[:PAIR])]))

    def open(self, variant: str) -> Fetch:
        work, offsets = self.work, self.work.offsets
        maps = {path.stem: np.asarray(np.load(path, "c")) for path in self.folder.glob("*.npy")}

        def take(name: str, rows: Array) -> torch.Tensor:
            if variant == "torch":
                return torch.from_numpy(maps[name]).index_select(0, torch.from_numpy(rows))
            return torch.from_numpy(maps[name].take(rows, 0))

        def slices(name: str, starts: Array, stops: Array) -> list[Array]:
            return [maps[name][a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]

        def items(indices: Array) -> Batch:
            columns = {name: slices(name, ends[indices], ends[indices + 1]) for name, ends in offsets.items()}
            return work.finish(columns | {"spk_id": maps["spk_id"][indices]})

        def pair_field(name: str, indices: Array) -> torch.Tensor:
            block = views[name][offsets[name][indices]]
            block *= real[work.lengths[name][indices]]
            return torch.from_numpy(block).long() if variant == "torch" else torch.from_numpy(block.astype(np.int64))

        width, real = (PAIR if work.name == "pairs" else WINDOW + 1), np.tri(PAIR + 1, PAIR, -1, np.int32)
        views = {
            name: sliding_window_view(rows, width) for name, rows in maps.items() if work.name in ("pairs", "windows")
        }
        fetches: dict[str, Fetch] = {
            "rows": lambda indices: {"x": take("x", indices)},
            "items": items,
            "pairs": lambda indices: {name: pair_field(name, indices) for name in maps},
            "windows": lambda indices: work.finish({"tokens": views["tokens"][indices * WINDOW]}),
            "crops": lambda indices: {"x": take("x", self.crop_rows(indices)).view(len(indices), CROP, -1)},
        }
        return fetches[work.name]


class TensorDict(Contender):
    """It has no ragged arrays, so items and pairs are stored already padded, and windows already cut."""

    variants: ClassVar = {"td[idx]": "documented", "index_select": "raw"}

    def write(self) -> None:
        import tensordict

        arrays = dict(self.work.values)
        if self.work.name == "windows":
            arrays["tokens"] = sliding_window_view(arrays["tokens"], WINDOW + 1)[::WINDOW].copy()
        for name, lengths in self.work.lengths.items() if self.work.name != "crops" else ():
            flat, real = arrays[name], np.arange(lengths.max()) < lengths[:, None]
            arrays[name] = np.zeros((*real.shape, *flat.shape[1:]), flat.dtype)
            arrays[name][real] = flat
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        tensordict.TensorDict(tensors).auto_batch_size_(1).memmap(str(self.folder))

    def open(self, variant: str) -> Fetch:
        import tensordict

        work, table = self.work, tensordict.TensorDict.load_memmap(self.folder)
        raw = variant == "index_select"
        leaves = {name: leaf.as_subclass(torch.Tensor) if raw else leaf for name, leaf in table.items()}

        def fetch(indices: Array) -> Batch:
            rows, tensors = torch.from_numpy(self.crop_rows(indices) if work.name == "crops" else indices), leaves
            if work.name == "items":  # cut to the batch's longest before copying
                tensors = leaves | {
                    name: leaves[name][:, : sizes[indices].max()] for name, sizes in work.lengths.items()
                }
            if raw or work.name == "items":
                batch = {name: leaf.index_select(0, rows) if raw else leaf[rows] for name, leaf in tensors.items()}
            else:
                batch = dict(table[rows].items())
            if work.name == "windows":
                return work.finish({"tokens": batch["tokens"].numpy()})
            if work.name == "crops":
                return {"x": batch["x"].view(len(indices), CROP, -1)}
            return {name: tensor.long() for name, tensor in batch.items()} if work.name == "pairs" else batch

        return fetch


class Megatron(Contender):
    variants: ClassVar = {"IndexedDataset": "documented"}
    lacks = ("rows",)  # it has no float16

    def write(self) -> None:
        from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

        self.remember_types()
        for name, values in self.work.values.items():
            lengths = self.work.lengths.get(name, np.array([len(values)])) * values[0].size
            builder = IndexedDatasetBuilder(f"{self.folder}/{name}.bin", values.dtype.type)
            builder.add_document(values.ravel(), lengths.tolist())
            builder.finalize(f"{self.folder}/{name}.idx")

    def open(self, variant: str) -> Fetch:
        from megatron.core.datasets.indexed_dataset import IndexedDataset

        work, types = self.work, self.types()
        sets = {name: IndexedDataset(f"{self.folder}/{name}") for name in types}

        def column(name: str, indices: Array) -> Any:
            data, row = sets[name], types[name][1]
            if work.name == "windows":
                return [data.get(0, index * WINDOW, WINDOW + 1) for index in indices.tolist()]
            if work.name == "crops":
                starts = (work.crop_starts(indices, self.rng) - work.offsets[name][indices]) * row[0]
                pieces = zip(indices.tolist(), starts.tolist(), strict=True)
                return [data.get(index, start, CROP * row[0]).reshape(CROP, -1) for index, start in pieces]
            if name not in work.lengths:
                return data[0][indices]
            return [data[index].reshape(-1, *row) if row else data[index] for index in indices.tolist()]

        return lambda indices: work.finish({name: column(name, indices) for name in sets})


class Granular(Contender):
    """A record is a sample, except that crops are read as a range of records of one frame each."""

    variants: ClassVar = {"DatasetReader": "documented"}

    def write(self) -> None:
        import granular

        self.remember_types()
        work = self.work
        records = ({"x": x} for x in work.values["x"]) if work.name == "crops" else map(work.sample, range(work.count))
        self.write_records(granular, records)

    def write_records(self, granular: Any, records: Iterable[dict[str, Any]]) -> None:
        spec = dict.fromkeys(self.work.values, "raw")
        with granular.DatasetWriter(self.folder / "data", spec, {"raw": np.ndarray.tobytes}) as writer:
            for number, record in enumerate(records, 1):
                writer.append(record, flush=number % 256 == 0)

    def open(self, variant: str) -> Fetch:
        import granular

        work, types = self.work, self.types()
        reader = granular.DatasetReader(self.folder / "data", None, cache_index=True)

        def fetch(indices: Array) -> Batch:
            if work.name == "crops":
                frames = (reader[range(at, at + CROP)]["x"] for at in work.crop_starts(indices, self.rng).tolist())
                data = bytearray().join(itertools.chain.from_iterable(frames))
                return work.finish({"x": np.frombuffer(data, np.float32).reshape(len(indices), CROP, -1)})
            records, columns = [reader[index] for index in indices.tolist()], {}
            for name, (dtype, row) in types.items():
                shape = (-1, *row) if name in work.lengths or work.name == "windows" else row
                columns[name] = [np.frombuffer(record[name], dtype).reshape(shape) for record in records]
            return work.finish(columns)

        return fetch


class Lance(Contender):
    """A row is a sample, or for crops a frame. Its take is quickest on sorted indices."""

    variants: ClassVar = {"take": "documented"}

    def write(self) -> None:
        import lance
        import pyarrow as pa

        self.remember_types()
        work, columns = self.work, {}
        for name, values in work.values.items():
            if work.name == "windows":
                values = sliding_window_view(values, WINDOW + 1)[::WINDOW]
            flat, width = pa.array(values.ravel()), values[0].size
            if name in work.lengths and work.name != "crops":
                columns[name] = pa.LargeListArray.from_arrays(work.offsets[name] * width, flat)
            else:
                columns[name] = pa.FixedSizeListArray.from_arrays(flat, width)
        # Of its layouts, this one takes single rows with the least reading.
        encoding = {"lance-encoding:structural-encoding": "fullzip"} if work.name == "pairs" else None
        schema = pa.schema(
            pa.field(
                name,
                pa.large_list(c.type.value_field.with_metadata(encoding)) if encoding else c.type,
                metadata=encoding,
            )
            for name, c in columns.items()
        )
        version = "2.0" if work.name == "items" else None
        lance.write_dataset(pa.table(columns, schema), self.folder / "data", data_storage_version=version)

    def open(self, variant: str) -> Fetch:
        import lance

        work, types, dataset = self.work, self.types(), lance.dataset(self.folder / "data")

        def fetch(indices: Array) -> Batch:
            indices, columns = np.sort(indices), dict[str, Any]()
            table = dataset.take(self.crop_rows(indices) if work.name == "crops" else indices)
            for name, (_, row) in types.items():
                flat = table[name].combine_chunks().flatten().to_numpy().reshape(-1, *row)
                if name in work.lengths and work.name != "crops":
                    columns[name] = np.split(flat, np.cumsum(work.lengths[name][indices])[:-1])
                else:
                    columns[name] = flat if len(flat) == len(indices) else flat.reshape(len(indices), -1, *row)
            return work.finish(columns)

        return fetch
