"""Readers that turn a dataset into batches, and resumable sampling over them."""

from . import presets
from .kinds.crops import Crops
from .kinds.items import Items
from .kinds.mix import Mix
from .kinds.packs import Packs
from .kinds.rows import Rows
from .kinds.windows import Windows
from .loading.loader import Loader
from .loading.sampler import Sampler
from .reader import Reader

__all__ = ["Crops", "Items", "Loader", "Mix", "Packs", "Reader", "Rows", "Sampler", "Windows", "presets"]
