"""Readers that turn a dataset into batches, and resumable sampling over them."""

from . import presets
from .crops import Crops
from .items import Items
from .loader import Loader
from .mix import Mix
from .packs import Packs
from .reader import Reader
from .rows import Rows
from .sampler import Sampler
from .windows import Windows

__all__ = ["Crops", "Items", "Loader", "Mix", "Packs", "Reader", "Rows", "Sampler", "Windows", "presets"]
