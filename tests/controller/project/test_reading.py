import gzip

import pytest

from sandgate.project.reading import MAX_LINE_BYTES, parse_json, parse_jsonl, read_bytes, read_jsonl
from sandgate_sandbox.errors import BadInput

CLEAN = '{"a": "é\u2028"}\n{"a": 2}\n'.encode()


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf\n" + CLEAN.replace(b"\n", b"\n \n"),
        CLEAN.rstrip(),
        gzip.compress(b"\xef\xbb\xbf" + CLEAN, mtime=0),
    ],
)
def test_how_a_file_was_saved_does_not_change_its_rows(tmp_path, data):
    (path := tmp_path / "my rows.jsonl").write_bytes(data)
    assert [row for _, row in read_jsonl(path)] == [{"a": "é\u2028"}, {"a": 2}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": 1, "a": 2}', "'a' appears twice"),
        (b'{"a": NaN}', "not a finite"),
        (b'{"a": 1e999}', "not a finite"),
        (b'{"a": 1,}', "column 9"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[1]", "one whole"),
        (b'{"a":' + b"[" * 64 + b"]" * 64 + b"}", "nested deeper"),
        (b'{"a":' + b"[" * 100_000, "nested deeper"),
        (b'{"a":' + b"9" * 100_000 + b"}", "digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_line_is_named_with_its_cause(line, cause):
    with pytest.raises(BadInput, match=rf"rows, line 3\b.*{cause}"):
        list(parse_jsonl(b"{}\n\n" + line, "rows"))


def test_syntax_error_in_a_document_names_its_line():
    with pytest.raises(BadInput, match=r"c\.json, line 3, column 1"):
        parse_json(b'{\n"a": 1,\n}', "c.json")


def test_gzip_bomb_is_refused_before_it_is_unpacked():
    with pytest.raises(BadInput, match="longer than the limit"):
        list(parse_jsonl(gzip.compress(b" " * (MAX_LINE_BYTES // 4), 1) * 1000, "bomb"))
    with pytest.raises(BadInput, match="unpacks to more"):
        list(parse_jsonl(gzip.compress(b"{}\n" * 1000), "bomb", limit=100))


def test_cut_gzip_is_not_read_as_a_shorter_file():
    with pytest.raises(BadInput, match="damaged gzip"):
        list(parse_jsonl(gzip.compress(CLEAN)[:-4], "rows"))


def test_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "cases.jsonl").touch()
    with pytest.raises(BadInput, match=r"did you mean 'cases\.jsonl'"):
        list(read_jsonl(tmp_path / "case.jsonl"))


def test_file_past_its_limit_is_refused(tmp_path):
    (tmp_path / "big").write_bytes(b"123")
    with pytest.raises(BadInput, match="larger than the limit"):
        read_bytes(tmp_path / "big", 2)
