import openpyxl


def xlsx_rows(source):
    """The first sheet of a path or a binary stream, as a reader other than our writer sees it."""
    return [tuple("" if cell is None else cell for cell in row) for row in openpyxl.load_workbook(source).active.values]
