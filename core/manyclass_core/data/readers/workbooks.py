"""Excel's workbooks. A sheet becomes CSV, since it has the same titles, gaps and totals."""

import csv
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from openpyxl import load_workbook

from manyclass_core.data.checks import listed, refusing
from manyclass_core.data.readers.csv_files import read_csv
from manyclass_core.data.readers.source import Source, spooled
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.names import Names
from manyclass_core.errors import InputError


def read_xlsx(source: Source) -> Iterator[Rows]:
    with spooled() as copy:
        with (
            refusing("not a readable workbook", Exception),  # openpyxl has no error of its own.
            warnings.catch_warnings(action="ignore"),  # It warns of styles that it leaves out.
            source.path.open("rb") as file,
            copy.open("w+", encoding="utf-8", errors="replace", newline="") as text,
        ):
            source.check_expansion(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # Some writers state them wrongly.
                shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                names = [sheet.title for sheet in shown if any(map(any, sheet.values))]
                if source.options.sheet:
                    names = [Names(book.sheetnames, "sheet").require(source.options.sheet)]
                if len(names) > 1:
                    raise InputError(f"has the sheets {listed(names)}; choose one with --sheet")
                writer, written, width = csv.writer(text, quoting=csv.QUOTE_STRINGS), 0, 0
                for row in book[names[0]].values if names else ():
                    # Rows end at their last cell, be it only a coloured one.
                    filled = [place for place, cell in enumerate(row, 1) if cell is not None]
                    width = max([width, *filled])
                    written += writer.writerow([*row, *[None] * width][: width if filled else 0])
                    # An empty cell takes no room in the file, but takes time here.
                    source.check_expansion(written := written + 16 * len(row))
        options = replace(source.options, encoding="utf-8")
        yield from read_csv(replace(source, path=copy, options=options, size=copy.stat().st_size))
