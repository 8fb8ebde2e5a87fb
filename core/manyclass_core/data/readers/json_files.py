"""JSON: one object a line, an array of objects, or a table as pandas writes it."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from manyclass_core.data.arrow import is_list
from manyclass_core.data.checks import check_columns, listed, quoted
from manyclass_core.data.readers.source import LONGEST_LINE, Source
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.frames import table_of
from manyclass_core.data.tables.layout import Layout
from manyclass_core.data.threads import in_parallel
from manyclass_core.errors import InputError

DEEPEST = 64

_SAMPLE_LINES = 256
_KEY = re.compile(rb'"[^"]*+"\s*+:')
_NO_BRACKET = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"?|[^\[\]{}"]++)++')
_SURROGATE = re.compile(rb"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))")
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")
_TOO_DEEP = f"JSON nested more than {DEEPEST} deep"


def read_jsonl(source: Source) -> Iterator[Rows]:
    """Types come from the first lines, and only the needed keys are parsed after that.

    Arrow would make a column of every key, which for keys like ids costs rows squared.
    """
    by_line = re.match(r"\s*\{.*\}[ \t]*\n\s*\S", source.head)
    blocks = source.line_blocks() if by_line else _as_lines(source)
    if (first := next((pair for pair in blocks if not pair[1].isspace()), None)) is None:
        return
    line, block = first
    count = _SAMPLE_LINES + block.count(b"\n", 0, len(block) - len(block.lstrip()))
    head = b"\n".join(top := block.split(b"\n", count)[:count])
    check_columns(len(set(_KEY.findall(head))))
    for number, text in enumerate(top, line):
        _check_depth(text, number)
    guessed = _table(head, line, None).schema
    sample = _table(head, line, _loosened(guessed, guessed.names))
    layout = Layout(sample, source.options, source.keys)
    schema = _loosened(pa.schema(map(guessed.field, layout.needed)), layout.numeric)
    features = [name for name in layout.features if name in schema.names]

    def parse(line: int, block: bytes) -> pa.Table:
        table = _table(block, line, schema)
        # One object may lack its features, but several with other keys come from another file.
        if features and all(table[name][-2:].null_count == 2 for name in features):
            above, _, text = block.rstrip().rpartition(b"\n")
            keys = _record(text, line := line + above.count(b"\n") + 1).keys()
            usual = _record(head.lstrip().partition(b"\n")[0], first[0])
            if keys - usual.keys() and keys.isdisjoint(features):
                lacking = f"has no column {listed(features)}, and has keys that the first lacks"
                raise InputError(f"line {line}: {lacking}; give joined files the same keys")
        return table

    tables = in_parallel(lambda pair: parse(*pair), chain([first], blocks))
    yield from layout.read(tables, source.batch_bytes)


def mended(text: bytes) -> bytes:
    """With "?" for each half of an emoji that was cut in two, which strict parsers refuse."""
    return _SURROGATE.sub(lambda match: b"?" if match[1] else match[0], text)


def _loosened(schema: pa.Schema, numeric: Container[str]) -> pa.Schema:
    """Undo Arrow's guesses: a date stays text, a feature may have a fraction, an id stays exact."""

    def loosen(type: pa.DataType, name: str) -> pa.DataType:
        if is_list(type):
            return pa.list_(loosen(type.value_type, name))
        if pa.types.is_struct(type):
            return pa.struct([(field.name, loosen(field.type, name)) for field in type])
        if pa.types.is_integer(type) or pa.types.is_floating(type):
            return pa.float64() if name in numeric else pa.int64()
        return pa.string() if pa.types.is_timestamp(type) or pa.types.is_null(type) else type

    return pa.schema([(field.name, loosen(field.type, field.name)) for field in schema])


def _table(block: bytes, line: int, schema: pa.Schema | None) -> pa.Table:
    whole = arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    parsing = arrow_json.ParseOptions(
        schema, unexpected_field_behavior="ignore" if schema else "infer"
    )
    with suppress(pa.ArrowException):
        (table := arrow_json.read_json(pa.BufferReader(block), whole, parsing)).validate(full=True)
        return table
    # Arrow wants one type a column, and does not say where a mistake is. Python is slow but does.
    lines = enumerate(mended(block).split(b"\n"), line)
    records = [_record(text, number) for number, text in lines if text.strip()]
    return table_of(records, schema.names if schema else dict.fromkeys(chain(*records)))


def _record(text: bytes, line: int) -> dict[str, Any]:
    _check_depth(text, line)
    try:
        record = json.loads(text)
    except ValueError as error:
        cause = re.sub(r": line \d+ column (\d+).*", r" at character \1", str(error))
        cause = f"{cause} of {quoted(text.decode())}"
        raise InputError(f"line {line}: unusable JSON ({cause})") from error
    if not isinstance(record, dict):
        raise InputError(f"line {line}: expected a JSON object, not {quoted(text.decode())}")
    return record


def _check_depth(text: bytes, line: int) -> None:
    if text.count(b"[") + text.count(b"{") > DEEPEST:
        steps = (1 if bracket in b"[{" else -1 for bracket in _NO_BRACKET.sub(b"", text))
        if any(depth > DEEPEST for depth in accumulate(steps)):
            raise InputError(f"line {line}: {_TOO_DEEP}")


def _as_lines(source: Source) -> Iterator[tuple[int, bytes]]:
    """The objects of any other layout as JSON Lines, a block at a time."""
    texts, decode = source.texts(), json.JSONDecoder().raw_decode
    text, at, depth, row, lines = "", 0, 0, 1, list[str]()
    while True:
        gap = next(_BETWEEN_OBJECTS.finditer(text, at))
        if (inside := depth + gap[0].count("[") - gap[0].count("]")) > 1:
            raise InputError(_TOO_DEEP if inside > DEEPEST else "expected JSON objects, not lists")
        try:
            value, end = decode(text, gap.end())
        except RecursionError as error:
            raise InputError(_TOO_DEEP) from error
        except ValueError as error:  # Or the rest of the object has yet to be read.
            if lines:
                yield row, "\n".join(lines).encode(errors="replace")
            row, lines = row + len(lines), []
            if len(text) - at >= LONGEST_LINE:
                raise InputError(f"row {row}: longer than {LONGEST_LINE:,} bytes") from error
            if more := next(texts, ""):
                text, at = text[at:] + more, 0
                continue
            if gap.end() == len(text) and not inside:
                return
            cause = f"{getattr(error, 'msg', error)} in {quoted(text[gap.end() :][:50])}"
            raise InputError(f"row {row}: unusable JSON ({cause})") from error
        if not isinstance(value, dict):
            row += len(lines)
            raise InputError(f"row {row}: expected a JSON object, not {quoted(str(value))}")
        if not inside and (records := _records(value, source.options.known_names)):
            lines.extend(map(json.dumps, records))
        else:
            lines.append(re.sub(r"[\r\n]", " ", text[gap.end() : end]))
        at, depth = end, inside


def _records(document: dict[str, Any], known: set[str]) -> list[Any]:
    """The rows of an object that is a whole table: by pandas' orients, or under one key."""
    match document:
        case {"columns": [*names], "data": [*rows]} if {*map(type, rows)} == {list}:
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    values = list(document.values())
    if values and all(isinstance(v, dict) and v and v.keys() == values[0].keys() for v in values):
        if _names_rows(values[0], document, known):
            return [{name: document[name][key] for name in document} for key in values[0]]
        if _names_rows(document, values[0], known):
            return values
    lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    return lists[0] if len(lists) == 1 and not known & set(map(str.casefold, document)) else []


def _names_rows(keys: Iterable[str], others: Iterable[str], known: set[str]) -> bool:
    return bool(known.intersection(map(str.casefold, others))) or all(map(str.isdecimal, keys))
