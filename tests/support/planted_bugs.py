"""Mistakes that the authors of writers make, each as one edit of narrowing_writer.py, with the kit's right answer."""

import struct
from pathlib import Path
from typing import NamedTuple

WRITER = Path(__file__).with_name("narrowing_writer.py")


class Bug(NamedTuple):
    """`reasons` are all that the kit may give for it, and `case` must give the first of them, with words `says`."""

    old: str
    new: str
    reasons: str
    case: str
    says: str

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
        '("I16", -32768, 32767)', '("I16", -32768, 65535)', "wrong-narrowing", "edges-i32", "is I16, which holds"
    ),
    "U8 is taken to hold 1 << 8": Bug(
        '("U8", 0, 255)',
        '("U8", 0, 256)',
        "wrong-narrowing offsets-ends offsets-order",
        "edges-u16",
        "expected 256. That shard is U8",
    ),
    "I8 is taken to be symmetric": Bug(
        '("I8", -128, 127)', '("I8", -128, 128)', "wrong-narrowing", "edges-i16", "expected 128. That shard is I8"
    ),
    "U32 is taken to hold 1 << 32": Bug(
        "0, 4294967295)",
        "0, 4294967296)",
        "wrong-narrowing offsets-ends offsets-order",
        "edges-u64",
        "expected 4294967296. That shard is U32",
    ),
    "I32 is tested by its maximum alone": Bug(
        '"I32", -2147483648,',
        '"I32", -math.inf,',
        "wrong-narrowing",
        "integers-widen",
        "expected -2147483649. That shard is I32",
    ),
    "an else-if keeps the first element from being the maximum": Bug(
        RANGE,
        "low, high = min(elements), max(elements[1:] or elements)",
        "wrong-narrowing",
        "edges-anywhere",
        "'70000_at_0'",
    ),
    "a U64 is compared as an int64": Bug(
        RANGE,
        "low, high = 0 if dtype == 'U64' else min(elements), max(signed(e, 64) for e in elements)",
        "wrong-narrowing",
        "dtype-u64",
        "That shard is U8",
    ),
    "a signed column gets the unsigned type of its own width": Bug(
        "WIDTHS[rung] < WIDTHS[dtype]",
        "WIDTHS[rung] <= WIDTHS[dtype]",
        "column-dtype",
        "dtype-i32",
        "a U32 shard can't serve",
    ),
    "the first shard's type is kept for the rest": Bug(
        "narrowed(dtype, run)",
        "narrowed(dtype, elements[:step])",
        "wrong-narrowing offsets-ends offsets-order item-shape",
        "cut-ranges",
        "expected 300. That shard is U8",
    ),
    # Elements
    "integers are parsed as doubles": Bug(
        PARSE,
        'int(text, 0) if "x" in text else int(float(text)) for text in value["elements"]',
        "wrong-value",
        "dtype-u64",
        "rounded, as by a double",
    ),
    "an F32 passes through a double": Bug(
        PARSE,
        'through_double(int(text, 0)) if field["dtype"] == "F32" else int(text, 0) for text in value["elements"]',
        "wrong-value",
        "dtype-f32",
        "Copy a float's bits",
    ),
    # The index
    "offsets add up in an int32": Bug(
        OFFSET,
        "offsets.append(signed(offsets[-1] + length, 32))",
        "offsets-ends offsets-order field-lengths",
        "edges-offsets",
        "element 3 is -2147483648",
    ),
    "axes are kept in a uint16": Bug(
        "shapes.extend(shape)",
        "shapes.extend(a % 2**16 for a in shape)",
        "item-shape wrong-shape",
        "edges-shapes",
        "In its shapes, element 0 is 0",
    ),
    "axes are multiplied in 32 bits": Bug(
        LENGTH,
        "math.prod(shape[:leading]) % 2**32 if present else 0",
        "item-shape wrong-shape wrong-narrowing field-lengths",
        "edges-shapes",
        "expected 4294967296",
    ),
    "offsets count elements": Bug(
        OFFSET,
        "offsets.append(len(values))",
        "offsets-ends field-lengths",
        "varying-rows",
        "In its offsets, element 1 is 8",
    ),
    "a length is elements over row size": Bug(
        LENGTH,
        "len(elements) // max(1, math.prod(shape[leading:]))",
        "wrong-shape item-shape field-lengths",
        "empty-rows",
        "[0, 0], expected [2, 0]",
    ),
    "offsets start again with each buffer of 1,024 items": Bug(
        OFFSET,
        "offsets.append((offsets[-1] if len(lengths) % 1024 else 0) + length)",
        "offsets-ends",
        "many-items",
        "element 1,025 is 1",
    ),
    "absent values don't count towards min_length": Bug(
        "min(lengths, default=0)",
        "min((n for n, p in zip(lengths, presence) if p), default=0)",
        "field-lengths column-count",
        "absent-shapes",
        "item 1 of",
    ),
    "absent values get no shape": Bug(
        "shapes.extend(shape)",
        "shapes.extend(shape if present else [])",
        "column-count",
        "absent-shapes",
        "4 elements of shapes",
    ),
    # Sharding
    "shards are cut inside rows": Bug(
        STEP, "max(1, self.shard_size // WIDTHS[dtype])", "shard-rows", "cut-rows", "rows of 3 elements"
    ),
    "a row larger than a shard leaves room for none": Bug(
        STEP, "self.shard_size // (row_size * WIDTHS[dtype]) * row_size", "exit-status", "cut-rows", "must not be zero"
    ),
    "the rest is not flushed after a full shard": Bug(
        "range(0, len(elements), step)",
        "range(0, len(elements) // step * step or len(elements), step)",
        "column-count offsets-ends",
        "fixed-vector",
        "5 elements of values",
    ),
    "the hasher is not reset between shards": Bug(
        '"count": len(run), **listed})',
        '"count": len(run), **listed})'
        '\n            so_far = b"".join((self.root / s["path"]).read_bytes() for s in shards)'
        '\n            shards[-1]["sha256"] = hashlib.sha256(so_far).hexdigest()',
        "file-checksum",
        "fixed-vector",
        "shards/0-1.safetensors",
    ),
    "shards are listed by name, so 10 comes before 2": Bug(
        "return shards",
        'return sorted(shards, key=lambda shard: shard["path"])',
        "wrong-value offsets-ends",
        "cut-ranges",
        "order of the axes and of the shards",
    ),
    "the header is padded with zeros": Bug('header += b" "', 'header += b"\\0"', "shard-header", "scalars", "}}\\x00"),
    # Names, text and JSON
    "names are formatted into the manifest unescaped": Bug(
        "{to_json(inner)}",
        """{chr(34) + inner + chr(34) if key == 'name' else to_json(inner)}""",
        "manifest-json wrong-fields",
        "names-escaped",
        '"name":"say "h',
    ),
    "control characters are not escaped": Bug(
        QUOTE,
        """'"' + text.replace("\\\\", "\\\\\\\\").replace('"', '\\\\"').replace("\\n", "\\\\n") + '"'""",
        "manifest-json value-json",
        "names-controls",
        '"name":"tab\t',
    ),
    "a JSON null is taken for an absent value": Bug(
        "present = name in item", "present = item.get(name) is not None", "wrong-presence", "json-null", "lacks its key"
    ),
    "the length of text is counted in UTF-16": Bug(
        "return [len(data)], list(data)",
        'return [len(value.encode("utf-16-le")) // 2 if field["kind"] == "text" else len(data)], list(data)',
        "offsets-ends column-count",
        "text",
        "In its offsets, element 3 is 14",
    ),
    "text ends at its first NUL": Bug(
        "data = value.encode() if", 'data = value.partition("\\0")[0].encode() if', "wrong-value", "text", "a\\u0000b"
    ),
}

# Thought of once the cases for the first thirty were written, to see how far those reach.
BUGS |= {
    "a column of no shards is a nil slice": Bug(
        "return shards", "return shards or None", "manifest-schema shapes-present", "empty-rows", "fields[0].values"
    ),
    "a checksum's bytes are printed with %x": Bug(
        "hashlib.sha256(content).hexdigest()",
        '"".join(f"{byte:x}" for byte in hashlib.sha256(content).digest())',
        "manifest-schema",
        "scalars",
        ".sha256",
    ),
    "the magnitude of the least I64 overflows": Bug(
        RANGE,
        "low, high = min(elements), max(elements); low = -1 if low == -(2**63) else low",
        "wrong-narrowing",
        "edges-i64",
        "expected -9223372036854775808",
    ),
    "`in` finds what every JavaScript object inherits": Bug(
        "present = name in item",
        'item = dict.fromkeys(["constructor", "toString", "valueOf"], {}) | item; present = name in item',
        "exit-status",
        "names-inherited",
        "shape",
    ),
    "a stream prints doubles with six digits": Bug(
        "else json.dumps(value)",
        'else f"{value:g}" if isinstance(value, float) else json.dumps(value)',
        "wrong-metadata wrong-value",
        "metadata-numbers",
        "found 0.3, expected 0.30000000000000004",
    ),
    "a character past U+FFFF gets one escape": Bug(
        QUOTE,
        f'"".join(c if c.isascii() else f"\\\\u{{ord(c):04x}}" for c in {QUOTE})',
        "wrong-fields wrong-value wrong-metadata",
        "names-controls",
        "🙂",
    ),
    "the numbers of a field and a shard run together in a name": Bug(
        "{stem}-{len(shards)}",
        "{stem}{len(shards)}",
        "file-checksum file-size shard-matches",
        "cut-fields",
        "shards/110.safetensors",
    ),
    "offsets are shared where the least, greatest and total length agree": Bug(
        'self.column(f"index/{number}-offsets", "I64", offsets)',
        'vars(self).setdefault(f"{least} {most} {offsets[-1]}",self.column(f"index/{number}-offsets", "I64", offsets))',
        "wrong-shape item-shape absent-empty",
        "different-lengths",
        "In its offsets",
    ),
    "shapes are left out where all values have the same": Bug(
        'if None in field["shape"][1:]:',
        'if None in field["shape"][1:] and shapes != shapes[: len(field["shape"])] * len(items):',
        "shapes-present",
        "same-shape-everywhere",
        "needs a shapes column",
    ),
    "parts are kept in a map by name": Bug(
        'case["parts"]',
        'list({part["name"]: part for part in case["parts"]}.values())',
        "part-range",
        "parts-with-gaps",
        "part 'b'",
    ),
}
