"""A spreadsheet's rows, as text."""

import io
from typing import Any

from stagewise.cli.text_rows import Rows


def workbook_rows(content: bytes, sheet: str | None) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        name, names = sheet or workbook.sheet_names[0], workbook.sheet_names
        if name not in names:
            raise ValueError(f"it has no sheet {name!r}; its sheets are {', '.join(names)}")
        rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(f"it is not a workbook that can be read: {error}") from None
    return ([_cell_text(cell) for cell in row] for row in rows)


def _cell_text(cell: Any) -> str:
    return str(
        int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18 else cell
    )
