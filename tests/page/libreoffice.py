"""Run by a Python that has LibreOffice's `uno`. Each line of input is `open FILE` or `sort`.

`sort` sorts the whole sheet, the header too, by its labels, then saves and closes it.
"""

import subprocess
import sys
import time
from pathlib import Path

import uno
from com.sun.star.beans import PropertyValue
from com.sun.star.connection import NoConnectException
from com.sun.star.table import TableSortField

CSV = {"FilterName": "Text - txt - csv (StarCalc)", "FilterOptions": "44,34,76"}  # , " UTF-8


def properties(**values):
    return [PropertyValue(Name=name, Value=value) for name, value in values.items()]


def desktop_at(pipe, office):
    local = uno.getComponentContext()
    resolver = local.ServiceManager.createInstance("com.sun.star.bridge.UnoUrlResolver")
    while office.poll() is None:
        try:
            manager = resolver.resolve(f"uno:{pipe};StarOffice.ServiceManager")
            return manager.createInstance("com.sun.star.frame.Desktop")
        except NoConnectException:
            time.sleep(0.1)
    sys.exit("LibreOffice ended at once")


def sort(book):
    cells = book.Sheets[0].createCursor()
    cells.gotoEndOfUsedArea(True)
    column = next(row for row in cells.DataArray if "label" in row).index("label")
    field = TableSortField()
    field.Field, field.IsAscending = column, True
    fields = uno.Any("[]com.sun.star.table.TableSortField", (field,))
    uno.invoke(cells, "sort", (tuple(properties(SortFields=fields, ContainsHeader=False)),))


def main(program, profile):
    pipe = f"pipe,name=bshmm{abs(hash(profile))};urp"
    options = [f"-env:UserInstallation={Path(profile).as_uri()}", f"--accept={pipe}"]
    office = subprocess.Popen([program, "--headless", "--norestore", *options], stdout=sys.stderr)
    desktop = desktop_at(pipe, office)
    try:
        for line in sys.stdin:
            if line.startswith("open"):
                path = Path(line.split()[1]).absolute()
                # As a copy, or it would ask before saving over a file that has changed.
                options = properties(Hidden=True, AsTemplate=True, **CSV)
                book = desktop.loadComponentFromURL(path.as_uri(), "_blank", 0, options)
            else:
                sort(book)
                book.storeToURL(path.as_uri(), properties(**CSV))
                book.close(True)
            print("done", flush=True)
    finally:
        desktop.terminate()
        office.wait()


main(*sys.argv[1:])
