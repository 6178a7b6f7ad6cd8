"""Writers under the kit: ours, the example, and copies of the example with one mistake each."""

import ast
import subprocess
import sys
from xml.etree import ElementTree

import msgspec
import pytest
from support.spec import CASE_NAMES, EXAMPLE_READER, EXAMPLE_WRITER

from shardset.format import Part, UsageError, Writer, merge
from shardset.format.conformance import junit_xml, load_cases, run_writer, writer_tests
from shardset.format.conformance.cases import from_case, shard_size
from shardset.format.conformance.comparing import judge
from shardset.format.write.values import JsonText

CASES = load_cases()
NEED_A_DECLARED_SHAPE = ("same-length-everywhere", "same-shape-everywhere")  # Writer infers a fixed one
ARRAY = "array = np.array(elements, TYPES[dtype][1])"
CONTENT = 'content = serialize({"data": tensor})'
SHIFTED = '(content[0] + 1).to_bytes(8, "little") + b" " + content[8:]'

test_the_example_writer = writer_tests([sys.executable, EXAMPLE_WRITER])


def for_writer(field, spelled):
    """To Writer, None is an absent value."""
    return JsonText("null") if spelled is None else from_case(field, spelled)


@pytest.mark.parametrize("is_cut", [True, False])
@pytest.mark.parametrize("name", [name for name in CASE_NAMES if name not in NEED_A_DECLARED_SHAPE])
def test_our_writer(tmp_path, name, is_cut):
    case, path = CASES[name], tmp_path / "written"
    declared = {f.name: f.dtype if f.kind == "array" else f.kind for f in case.fields}
    size = shard_size(case) // 4 if is_cut else 2**30
    with Writer(path, fields=declared, metadata=case.metadata, shard_size=size) as writer:
        for item in case.items:
            writer.add({f.name: for_writer(f, item[f.name]) for f in case.fields if f.name in item})
        for file in case.attachments:
            writer.attach(bytes.fromhex(file["hex"]), file["name"])
    if case.parts:  # Writer.part leaves no gaps
        merge([path], path := tmp_path / "with parts", parts=msgspec.convert(case.parts, list[Part]))
    assert judge(case, path) == []


@pytest.mark.parametrize(
    ("old", "new", "case", "reason"),
    [
        ("np.cumsum([0, *lengths])", "np.cumsum([1, *lengths])", "varying-length", "offsets-ends"),
        ("np.cumsum([0, *lengths])", "np.cumsum(lengths)", "varying-length", "column-count"),
        ("np.cumsum([0, *lengths])", "np.cumsum([0, *lengths[::-1]])", "varying-length", "wrong-shape"),
        (ARRAY, f"{ARRAY}.byteswap()", "dtype-f32", "wrong-byte-order"),
        (ARRAY, f"{ARRAY}.byteswap()", "dtype-i64", "wrong-byte-order"),
        (ARRAY, f"{ARRAY} | 1", "dtype-f16", "wrong-value"),
        ("sha256(content)", "sha256(content[8:])", "scalars", "file-checksum"),
        ('field["dtype"], values)', '"I32", np.array(values).astype("i4"))', "integers-widen", "wrong-narrowing"),
        ('items = case["items"]', 'items = case["items"][::-1]', "mixed", "wrong-order"),
        ('items = case["items"]', 'items = case["items"][1:]', "scalars", "wrong-count"),
        (CONTENT, f"{CONTENT}; content = {SHIFTED}", "scalars", "shard-aligned"),
        ("if not all(name in item for item in items)", "if False", "absent-varying", "wrong-presence"),
        ("json.dumps(value)", "json.dumps(0 if value is False else value)", "json", "wrong-value"),
        ("entry = field |", 'entry = field | {"shape": [None]} |', "fixed-vector", "wrong-fields"),
        ('case["parts"]', 'case["parts"][:1]', "parts", "wrong-parts"),
        ('bytes.fromhex(file["hex"])', 'file["hex"].encode()', "attachments", "wrong-attachments"),
        ('case["metadata"]', "{}", "metadata", "wrong-metadata"),
        ('.replace(root / "manifest.json")', "", "scalars", "manifest-present"),
    ],
)
def test_a_broken_writer_fails_for_the_right_reason(tmp_path, old, new, case, reason):
    source = EXAMPLE_WRITER.read_text()
    assert source.count(old) == 1
    (tmp_path / "broken.py").write_text(source.replace(old, new))
    [result] = run_writer([sys.executable, tmp_path / "broken.py"], cases=[case])
    assert (result.status, {problem.reason for problem in result.problems}) == ("failed", {reason})


def test_a_writer_that_hangs_is_stopped():
    [result] = run_writer([sys.executable, "-c", "import time; time.sleep(600)"], cases=["text"], timeout=0.1)
    assert [problem.reason for problem in result.problems] == ["timeout"]


def test_the_end_of_a_failed_writers_output_is_reported_as_text():
    script = r"import sys; sys.stderr.buffer.write(b'x' * 10**6 + b'<\x1b[2J\0\xff>'); sys.exit(3)"
    results = list(run_writer([sys.executable, "-c", script], cases=["text", "json"], unsupported=["json"]))
    suite = ElementTree.fromstring(junit_xml(results))
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["2", "1", "1"]
    text = suite.find("testcase[@name='text']/failure").text
    assert "status 3" in text and text.endswith("x<\\x1b[2J\\x00\ufffd>") and len(text) < 3000
    assert suite.find("testcase[@name='json']/skipped") is not None


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (["x"], {"cases": ["txet"]}, "Did you mean 'text'"),
        (["x"], {"unsupported": ["float-8"]}, "Did you mean 'float8'"),
        (["x"], {"timeout": 0}, "above 0"),
        ("node writer.js", {}, "list of words"),
        (["./no such program"], {}, "Can't run"),
    ],
)
def test_bad_usage(command, options, message):
    with pytest.raises(UsageError, match=message):
        list(run_writer(command, **options))


def test_the_pytest_helper_fails_and_skips(tmp_path):
    test = writer_tests([sys.executable, "-c", ""], unsupported=["json"])
    with pytest.raises(pytest.fail.Exception, match="manifest-present"):
        test("text", tmp_path / "a")
    with pytest.raises(pytest.skip.Exception, match="json"):
        test("json", tmp_path / "b")


@pytest.mark.parametrize(
    ("writer", "status", "summary"), [([EXAMPLE_WRITER], 0, "1 passed, 0"), (["-V"], 1, "0 passed, 1")]
)
def test_the_command_reports_and_needs_no_torch(tmp_path, writer, status, summary):
    options = ["--case=text", "--case=dtype-c64", "--unsupported=json,complex", "--junit=out.xml", "--keep=kept"]
    command = [sys.executable, "-X", "importtime", "-m", "shardset.cli", "conformance", "writer", *options]
    done = subprocess.run([*command, "--", sys.executable, *writer], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, f"{summary} failed, 1 skipped")
    assert "numpy" in done.stderr and " torch" not in done.stderr and " numba" not in done.stderr
    assert len(ElementTree.parse(tmp_path / "out.xml").getroot()) == 2
    assert (tmp_path / "kept/text.json").is_file()


@pytest.mark.parametrize("path", [EXAMPLE_WRITER, EXAMPLE_READER], ids=["writer", "reader"])
def test_the_examples_stand_alone(path):
    source = path.read_text()
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", name.name) for node in imports for name in node.names}
    assert modules - sys.stdlib_module_names == {"numpy", "safetensors"}
    assert len(source.splitlines()) < 100
