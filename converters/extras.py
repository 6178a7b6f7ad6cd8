"""Optional dependencies."""

import importlib
from typing import Any

from ..format import UsageError


def extra(module: str, name: str) -> Any:
    """Imports a module that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(f'This needs {module}. In shardset\'s folder, run: pip install ".[{name}]"') from None
