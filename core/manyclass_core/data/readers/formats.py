"""Telling a file's format."""

import re
import zipfile

from manyclass_core.data.options import Format
from manyclass_core.data.readers.source import Source
from manyclass_core.data.tables.spelling import NUMBER
from manyclass_core.errors import InputError

_SUFFIXES: dict[str, Format] = {
    r"npz": "npz",
    r"npy": "npy",
    r"safetensors": "tensors",
    r"parquet|pq": "parquet",
    r"csv|tsv": "csv",
    r"jsonl?|ndjson": "jsonl",
    r"svm|libsvm|svmlight": "libsvm",
}
_SIGNATURES: dict[bytes, Format] = {
    rb"\x93NUMPY": "npy",
    rb"PAR1\x15": "parquet",
    rb"ARROW1\0|\xff{4}": "arrow",
    rb"(?s).{4}\0{4}\{": "tensors",
}
_MEMBERS: dict[str, Format] = {r".*\.npy": "npz", r"xl/workbook\.xml": "xlsx"}
# By their first bytes, or by the name of a zip archive's member.
_FOREIGN = {
    rb"\x80[\x02-\x05]|.*/data\.pkl$": "a pickle, as of pandas or PyTorch, which is never loaded",
    rb"\x89HDF|MATLAB \d\.\d MAT": "an HDF5 or MATLAB file",
    rb"SQLite format 3\0|.{8}DUCK.\0": "a database",
    rb"ORC[^ -~]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"\xd0\xcf\x11\xe0|xl/workbook\.bin$": "a binary or encrypted Office file, such as .xls",
    rb"content\.xml$|word/document\.xml$": "an OpenDocument or Word file",
    rb"%PDF-": "a PDF file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image, which needs an --encoder",
    rb"(RD[XA]\d\n)?X\n\0|<stata_dta>|\$FL[23]@": "a file of R, Stata or SPSS",
    rb".{257}ustar|7z\xbc\xaf|Rar!\x1a": "an archive (tar, 7z or RAR), to be unpacked first",
    rb"\xff\x06\0\0sNaPpY": "compressed with Snappy",
    rb"version https://git-lfs": "a Git LFS pointer, to be fetched with `git lfs pull`",
}
_LIBSVM_LINE = r"(?m)^(?:[-+\d., \t]*|[^\s,;]+)[ \t](?:qid|\d+):[^\s,;:]+(?:\s|$)"
_VECTOR = rf"(?i)(?:[\s,;\[\](){{}}]++|[a-z][\w.]*+\(|(?>{NUMBER}|nan|inf)(?![-+.\w]))++"


def format_of(source: Source) -> Format:
    """The user's word, else the first bytes', else the suffix's, else what the text suggests."""
    if format := source.options.format or _binary_format(source):
        return format
    for suffix, format in _SUFFIXES.items():
        if re.search(rf"(?i)\.({suffix})(\.(gz|bz2|xz|zstd?|lz4|zip))?$", source.given.name):
            return format
    return _text_format(source)


def top_lines(source: Source) -> list[str]:
    return [line for line in source.head.split("\n", 20)[:20] if line.strip()]


def first_cells(source: Source) -> set[str]:
    cells = re.split(r"[,;\t|]", source.head.partition("\n")[0])
    return {cell.strip(' "').casefold() for cell in cells}


def holds_bare_vectors(source: Source) -> bool:
    """Whether its lines are vectors as programs print them, 1 2 or [1, 2], and no table's rows."""
    lines = [line.strip() for line in top_lines(source) if not line.startswith("#")]
    if not all(re.match(r"[\w.]*[\[({]|[^,;\t]+ [^,;\t]+$", line) for line in lines):
        return False
    widths = {len(re.findall(rf"(?<![\w.]){NUMBER}", line)) for line in lines}
    return len(widths) == 1 and all(map(re.compile(_VECTOR).fullmatch, lines))


def _binary_format(source: Source) -> Format | None:
    marks, what = [source.start], None
    for signature, format in _SIGNATURES.items():
        if re.match(signature, source.start):
            return format
    if source.start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(source.path) as archive:
            names = archive.namelist()
        for member, format in _MEMBERS.items():
            if any(re.fullmatch(member, name) for name in names):
                return format
        marks, what = list(map(str.encode, names)), "a zip of several files, to be unpacked first"
    elif not (source.options.choice("encoding") or source.start[:2] in (b"\xff\xfe", b"\xfe\xff")):
        controls = len(set(re.findall(rb"[\x00-\x08\x0e-\x1a]", source.start)))
        what = "a binary file of no known format" if controls > 3 else None
    for signature, name in _FOREIGN.items():
        if any(re.match(signature, mark, re.DOTALL) for mark in marks):
            what = name
    if what:
        raise InputError(f"is {what}; give the rows as Parquet, CSV, JSON, .xlsx or .npz")
    return None


def _text_format(source: Source) -> Format:
    options, head, lines = source.options, source.head, top_lines(source)
    if re.match(r'\s*(\[\s*)?\{\s*"', head):
        return "jsonl"
    if re.search(r'(?m)(^"|(?<!\S))__label__', head) and not options.no_header:
        words = [re.sub(r"__label__\S*", "", line) for line in lines]
        if not options.kind and all(re.fullmatch(_VECTOR, w) and w.count(".") > 1 for w in words):
            remedy = "save vectors as a table, or use --format fasttext"
            raise InputError(f"its words are all numbers: {remedy}")
        return "fasttext"
    if options.no_header or (len(cells := first_cells(source)) > 1 and cells & options.known_names):
        return "csv"
    if options.kind == "text":
        columns = options.labelled or all("\t" in line for line in lines)
        return "csv" if options.choice("no_header") and columns else "fasttext"
    if options.kind == "sparse" or re.search(_LIBSVM_LINE, head):
        return "libsvm"
    numbers = all(re.fullmatch(_VECTOR, line) for line in lines[1:] or lines if line[0] != "#")
    return "csv" if not options.labels_file or options.columns or numbers else "fasttext"
