"""Terminal output. Names from files are printed as text: never as markup, never as control codes."""

from rich import filesize
from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def clean(text: object) -> str:
    """`text` with every unprintable character written as its escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def size(count: float) -> str:
    return filesize.decimal(int(count))
