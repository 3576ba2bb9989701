import re

import pytest

from pyconv._cli.suite import Row, read_suite, suite_names

ROWS = [
    Row("wide", 3, 2, 16, 24, 1, (12, 10), (3, 3), (1, 1), (1, 1), (1, 1), (1, 1)),
    Row("uneven[b]", 1, 1, 6, 4, 2, (31,), (4,), (2,), (3,), (0,), (2,)),
]


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SAVED_AS = {
    "plain": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n\t\t\n"),
    "no final newline": str.rstrip,
    "header case": lambda text: text.replace("name", "NAME").replace("pad_before", "Pad Before"),
    "reordered": each_line(lambda line: "\t".join(reversed(line.split("\t")))),
    "extra column": each_line(lambda line: "remark, or two\t" + line),
    "trailing delimiter": each_line(lambda line: line + "\t"),
    "commas": lambda text: text.replace("\t", ","),
    "commas and spaces": lambda text: text.replace("\t", " , "),
    "semicolons": lambda text: text.replace("\t", ";"),
    "decimal points": lambda text: re.sub(r"\t(\d+)\b", r"\t\1.0", text),
    "a line separator in a cell": each_line(lambda line: line + "\tsee\u2028above"),
    "carriage returns alone": lambda text: text.replace("\n", "\r"),
    "a title": lambda text: '"My layers; by name, n and c\n\t\t\nnote:\tdraft\n' + text,
    "sep=;": lambda text: "sep=;\r\n" + text.replace("\t", ";"),
    "sep=|": lambda text: "\ufeffsep=|\nTitle\n" + text.replace("\t", "|"),
    "scientific": lambda text: re.sub(r"\t(\d+)\b", lambda n: f"\t{int(n[1]):.2E}", text),
    "bare exponents": lambda text: re.sub(r"\t(\d)\b", r"\t\1E+00", text),
    "decimal commas": lambda text: re.sub(r"\t(\d+)\b", r"\t\1,00", text).replace("\t", ";"),
    "quoted": each_line(lambda line: '"' + line.replace("\t", '","') + '"'),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(suite, form):
    suite.write_bytes(SAVED_AS[form](suite.read_text()).encode())
    assert read_suite(suite) == ROWS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name", "My layers\nnam", "line 2: the header lacks name$"),
        ("name", "a" + "\t1" * 11 + "\nname", "line 1: a row stands above the header"),
        ("\t16\t", "\t1,024\t", "line 2: c is '1,024'"),
        ("\t16\t", "\t1.65E+01\t", "line 2: c is '1.65E"),
        ("\t16\t", "\t1E+9999\t", "line 2: c has .* over the limit"),
        ("wide\t3", "wide\t1000000000001", "line 2: count has .* over the limit"),
        pytest.param("wide\t3", "wide\t" + "9" * 400, "line 2: count .{,50} limit", id="400"),
        pytest.param("12x10", "12x" + "9" * 5000, "line 2: input .{,50} limit", id="5000"),
        ("stride", "strides", "line 1: .* lacks stride"),
        ("dilation", "dilation\tN", "line 1: the header has n more than once"),
        ("\t16\t", "\t1.024\t", "line 2: c is '1.024'"),
        ("\t16\t", "\t2.000\t", "line 2: c is '2.000'"),
        ("\t16\t", "\t\t", "line 2: it has no value for c"),
        ("\t16\t", "\t16\t16\t", "line 2: it has 13 cells, but the header has 12"),
        ("wide\t3", "\n\nwide\t0", "line 4: count is '0'"),
        ("3x3", "3", "line 2: kernel is '3', but .* as in 3x3"),
        ("3x3", "30x3", "line 2: .*(kernel|filter)"),
        ("\t6\t4\t", "\t6\t5\t", r"line 3: groups is 2, but must divide c \(6\) and k \(5\)"),
        ("\t3\t0\t2", "\t-3\t0\t2", "line 3: pad_before is '-3'"),
        ("\t3\t0\t2", "", "line 3: it has no value for pad_before, pad_after, dilation"),
        ("wide", '"wide', "line 3: unexpected end of data"),
        ("uneven", "in\xe9gal", "line 3: this is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(suite, old, new, message):
    suite.write_bytes(suite.read_text().replace(old, new, 1).encode("latin-1"))
    with pytest.raises(ValueError, match=f"layers.tsv, {message}"):
        read_suite(suite)


def test_dtype_is_optional_in_each_row(suite):
    header, first, second = suite.read_text().splitlines()
    suite.write_text(f"{header}\tdtype\n{first}\tBFloat16\n{second}\n")
    assert [row.dtype for row in read_suite(suite)] == ["bfloat16", "float32"]
    suite.write_text(f"{header}\tdtype\n{first}\tint8\n")
    with pytest.raises(ValueError, match="line 2: dtype must be float32"):
        read_suite(suite)


def test_a_file_without_rows_is_refused(suite):
    suite.write_text(suite.read_text().splitlines()[0])
    with pytest.raises(ValueError, match="has no rows"):
        read_suite(suite)


def test_limits(suite):
    text = suite.read_text().replace("wide\t3", "wide\t1E+12")
    suite.write_text(text + "\n" * 99_997)
    assert [row.count for row in read_suite(suite)] == [10**12, 1]
    suite.write_text(text + "wrong\n" * 99_998)
    with pytest.raises(ValueError, match="limit of 100,000 lines"):
        read_suite(suite)
    suite.write_text(text + " " * (16 << 20))
    with pytest.raises(ValueError, match="limit of 16 MiB"):
        read_suite(suite)


def test_flops_and_bytes():
    assert ROWS[1].problem.output_shape == (1, 4, 14)
    assert ROWS[1].flops == 2 * (4 * 14) * (3 * 4)
    assert ROWS[1].bytes == 4 * (6 * 31 + 4 * 3 * 4 + 4 * 14)


def test_shipped_suites():
    sizes = {name: len(read_suite(name)) for name in suite_names()}
    assert sizes.keys() >= {"resnet50", "vgg16", "volume_audio", "grouped", "cliffs", "corners"}
    assert sum(row.count for row in read_suite("resnet50")) == 53
