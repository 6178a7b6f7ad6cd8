"""The built-in kinds of source."""

from ...format import UsageError
from ...format.errors import suggest
from ..options import Options
from ..source import Source
from .array_files import ArrayFiles
from .arrays import AnyArrays, Arrays
from .arrow import Arrow
from .hdf5_items import Hdf5Items
from .json_lines import JsonLines
from .npy_len import NpyLen
from .pickles import PklSegments, ZstPickle
from .pt_chunks import PtChunks
from .tokens import Megatron, RawTokens

# The most particular first: a file goes to the first that claims it.
DETECTED = NpyLen, Hdf5Items, ZstPickle, Megatron, PtChunks, RawTokens, Arrow, Arrays, JsonLines, PklSegments
NAMED = {source.kind: source for source in (*DETECTED, AnyArrays, ArrayFiles)}
_OF_TOKENS = Megatron, RawTokens


def candidates(kind: str | Source | None, options: Options) -> list[Source]:
    """The sources that may claim files."""
    if isinstance(kind, Source):
        return [kind]
    if kind is None:
        return [source(options) for source in (DETECTED if options.dtype is None else _OF_TOKENS)]
    if kind not in NAMED:
        raise UsageError(f"There is no kind of source {kind!r}.{suggest(kind, NAMED)}")
    if options.dtype is not None and NAMED[kind] not in _OF_TOKENS:
        raise UsageError(f"--dtype is for raw-tokens; {kind} files say their own type. To change it, use --cast.")
    return [NAMED[kind](options)]
