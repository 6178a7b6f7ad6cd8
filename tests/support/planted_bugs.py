"""Mistakes that the authors of writers make, each as one edit of narrowing_writer.py, with the kit's right answer."""

import struct
from pathlib import Path
from typing import NamedTuple

WRITER = Path(__file__).with_name("narrowing_writer.py")


class Bug(NamedTuple):
    """`reasons` are all that the kit may give for it, with the one that it must give first."""

    old: str
    new: str
    reasons: str

    def plant(self):
        """The `write` function of a writer with this bug."""
        source, names = WRITER.read_text(encoding="utf-8"), {"signed": signed, "through_double": through_double}
        assert source.count(self.old) == 1, self.old
        exec(source.replace(self.old, self.new), names)
        return names["write"]


def signed(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def through_double(pattern):
    """An F32's bits after a trip through a double, which makes every NaN a quiet one."""
    [value] = struct.unpack("<f", struct.pack("<I", pattern))
    return pattern | 0x400000 if value != value else pattern


RANGE = "low, high = min(elements), max(elements)"
PARSE = 'int(text, 0) for text in value["elements"]'
LENGTH = "math.prod(shape[:leading]) if present else 0"
OFFSET = "offsets.append(offsets[-1] + length)"
STEP = "max(1, self.shard_size // (row_size * WIDTHS[dtype])) * row_size"
QUOTE = "json.dumps(text, ensure_ascii=False)"

BUGS = {
    # Narrowing
    "the width comes from the maximum and the sign from the minimum": Bug(
        '("I16", -32768, 32767)', '("I16", -32768, 65535)', "wrong-narrowing"
    ),
    "U8 is taken to hold 1 << 8": Bug('("U8", 0, 255)', '("U8", 0, 256)', "wrong-narrowing offsets-ends offsets-order"),
    "I8 is taken to be symmetric": Bug('("I8", -128, 127)', '("I8", -128, 128)', "wrong-narrowing"),
    "U32 is taken to hold 1 << 32": Bug(
        "0, 4294967295)", "0, 4294967296)", "wrong-narrowing offsets-ends offsets-order"
    ),
    "I32 is tested by its maximum alone": Bug('"I32", -2147483648,', '"I32", -math.inf,', "wrong-narrowing"),
    "an else-if keeps the first element from being the maximum": Bug(
        RANGE, "low, high = min(elements), max(elements[1:] or elements)", "wrong-narrowing"
    ),
    "a U64 is compared as an int64": Bug(
        RANGE,
        "low, high = 0 if dtype == 'U64' else min(elements), max(signed(e, 64) for e in elements)",
        "wrong-narrowing",
    ),
    "a signed column gets the unsigned type of its own width": Bug(
        "WIDTHS[rung] < WIDTHS[dtype]", "WIDTHS[rung] <= WIDTHS[dtype]", "column-dtype"
    ),
    "the first shard's type is kept for the rest": Bug(
        "narrowed(dtype, run)",
        "narrowed(dtype, elements[:step])",
        "wrong-narrowing offsets-ends offsets-order item-shape",
    ),
    # Elements
    "integers are parsed as doubles": Bug(
        PARSE, 'int(text, 0) if "x" in text else int(float(text)) for text in value["elements"]', "wrong-value"
    ),
    "an F32 passes through a double": Bug(
        PARSE,
        'through_double(int(text, 0)) if field["dtype"] == "F32" else int(text, 0) for text in value["elements"]',
        "wrong-value",
    ),
    # The index
    "offsets add up in an int32": Bug(
        OFFSET, "offsets.append(signed(offsets[-1] + length, 32))", "offsets-ends offsets-order field-lengths"
    ),
    "axes are kept in a uint16": Bug(
        "shapes.extend(shape)", "shapes.extend(a % 2**16 for a in shape)", "item-shape wrong-shape"
    ),
    "axes are multiplied in 32 bits": Bug(
        LENGTH, "math.prod(shape[:leading]) % 2**32 if present else 0", "item-shape wrong-shape"
    ),
    "offsets count elements": Bug(OFFSET, "offsets.append(len(values))", "offsets-ends field-lengths"),
    "a length is elements over row size": Bug(
        LENGTH, "len(elements) // max(1, math.prod(shape[leading:]))", "wrong-shape item-shape field-lengths"
    ),
    "offsets start again with each buffer of 1,024 items": Bug(
        OFFSET, "offsets.append((offsets[-1] if len(lengths) % 1024 else 0) + length)", "offsets-ends"
    ),
    "absent values don't count towards min_length": Bug(
        "min(lengths, default=0)",
        "min((n for n, p in zip(lengths, presence) if p), default=0)",
        "field-lengths column-count",
    ),
    "absent values get no shape": Bug(
        "shapes.extend(shape)", "shapes.extend(shape if present else [])", "column-count"
    ),
    # Sharding
    "shards are cut inside rows": Bug(STEP, "max(1, self.shard_size // WIDTHS[dtype])", "shard-rows"),
    "a row larger than a shard leaves room for none": Bug(
        STEP, "self.shard_size // (row_size * WIDTHS[dtype]) * row_size", "exit-status"
    ),
    "the rest is not flushed after a full shard": Bug(
        "range(0, len(elements), step)",
        "range(0, len(elements) // step * step or len(elements), step)",
        "column-count offsets-ends",
    ),
    "the hasher is not reset between shards": Bug(
        '"count": len(run), **listed})',
        '"count": len(run), **listed})\n            so_far = b"".join((self.root / s["path"]).read_bytes() for s in shards)'
        '\n            shards[-1]["sha256"] = hashlib.sha256(so_far).hexdigest()',
        "file-checksum",
    ),
    "shards are listed by name, so 10 comes before 2": Bug(
        "return shards",
        'return sorted(shards, key=lambda shard: shard["path"])',
        "wrong-value wrong-order offsets-ends offsets-order field-lengths item-shape absent-empty value-text value-json",
    ),
    "the header is padded with zeros": Bug('header += b" "', 'header += b"\\0"', "shard-header"),
    # Names, text and JSON
    "names are formatted into the manifest unescaped": Bug(
        "{to_json(inner)}",
        """{chr(34) + inner + chr(34) if key == 'name' else to_json(inner)}""",
        "manifest-json wrong-fields",
    ),
    "control characters are not escaped": Bug(
        QUOTE,
        """'"' + text.replace("\\\\", "\\\\\\\\").replace('"', '\\\\"').replace("\\n", "\\\\n") + '"'""",
        "manifest-json value-json",
    ),
    "a JSON null is taken for an absent value": Bug(
        "present = name in item", "present = item.get(name) is not None", "wrong-presence"
    ),
    "the length of text is counted in UTF-16": Bug(
        "return [len(data)], list(data)",
        'return [len(value.encode("utf-16-le")) // 2 if field["kind"] == "text" else len(data)], list(data)',
        "offsets-ends column-count",
    ),
    "text ends at its first NUL": Bug(
        "data = value.encode() if", 'data = value.partition("\\0")[0].encode() if', "wrong-value"
    ),
}
