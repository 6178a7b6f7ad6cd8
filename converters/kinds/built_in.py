"""The built-in kinds of source."""

from ...format import UsageError
from ...format.errors import suggest
from ..source import Source
from .arrays import ArrayFiles, Arrays
from .arrow import Arrow
from .hdf5_items import Hdf5Items
from .megatron import Megatron
from .npy_len import NpyLen
from .pkl_segments import PklSegments
from .pt_chunks import PtChunks
from .raw_tokens import RawTokens
from .zst_pickle import ZstPickle


def candidates(kind: str | Source | None, dtype: str | None) -> list[Source]:
    """The sources that may claim files, most particular first: a file goes to the first that claims it."""
    if isinstance(kind, Source):
        return [kind]
    sources = [NpyLen(), Hdf5Items(), ZstPickle(), Megatron(), PtChunks(), RawTokens(dtype), Arrow()]
    sources += [Arrays(), ArrayFiles(), PklSegments()]
    by_kind = {source.kind: source for source in sources}
    if dtype is not None:
        if kind not in (None, RawTokens.kind):
            raise UsageError(f"--dtype is for raw-tokens; {kind} files say their own type. To change it, use --cast.")
        kind = RawTokens.kind
    if kind is None:
        return sources
    if kind not in by_kind:
        raise UsageError(f"There is no kind of source {kind!r}.{suggest(kind, by_kind)}")
    return [by_kind[kind]]
