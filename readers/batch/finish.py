"""What a reader does with values once they are gathered, where spans alone can't give them."""

from typing import Any, Protocol


class Finish(Protocol):
    """Readers can share a Mix if theirs are equal."""

    def values(self, gathered: dict[str, Any]) -> dict[str, Any]:
        """A sample or a batch, without the hidden keys. Tensors may be changed in place; doing so twice is harmless."""

    def batch(self, values: dict[str, Any]) -> dict[str, Any]:
        """A batch, with the keys that only batches have."""
