"""Writes out the cases and the datasets, for the authors of readers."""

import json
from pathlib import Path
from typing import Any, get_args

from ..errors import ShardsetError, StrPath, os_errors
from .building import Blueprint, Layout
from .cases import load_cases
from .faults import BASE_CASE, FAULTS, OUTSIDE


def empty_folder(path: StrPath) -> Path:
    """Make a folder for the kit's output, which must never mix with other files."""
    root = Path(path).absolute()
    with os_errors(root, "write there"):
        root.mkdir(parents=True, exist_ok=True)
        if any(root.iterdir()):
            raise ShardsetError("is not empty. Name a new folder.", root)
    return root


def export(path: StrPath) -> dict[str, Any]:
    """Fill a new folder with cases/, valid/, invalid/, cache/ and index.json, whose content is also returned."""
    root, cases = empty_folder(path), load_cases()
    index: dict[str, Any] = {"valid": [], "invalid": []}
    with os_errors(root, "write there"):
        (root / "cases").mkdir()
        for name, case in cases.items():
            case.save(root / f"cases/{name}.json")
            for layout in get_args(Layout):
                index["valid"].append({"dataset": f"valid/{name}.{layout}", "case": f"cases/{name}.json"})
                Blueprint(case, layout).save(root / index["valid"][-1]["dataset"])
        index["valid"].append({"dataset": f"valid/{BASE_CASE}.downloaded", "case": f"cases/{BASE_CASE}.json"})
        (dataset := Blueprint(cases[BASE_CASE])).download("downloaded")
        dataset.save(root / index["valid"][-1]["dataset"])
        for rule, faults in FAULTS.items():
            for name, fault in faults.items():
                index["invalid"].append({"dataset": f"invalid/{rule}.{name}", "rule": rule})
                fault(dataset := Blueprint(cases[BASE_CASE]))
                dataset.save(root / index["invalid"][-1]["dataset"])
        (root / "invalid" / OUTSIDE).write_bytes(bytes.fromhex(cases[BASE_CASE].attachments[0]["hex"]))
        (root / "index.json").write_text(json.dumps(index, indent=1) + "\n")
    return index
