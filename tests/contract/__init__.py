"""Every kernel, with points that suit it.

A kernel joins the contract by one line in the `CASES` of any module here. The line makes
`(kernel, points)`, where the points are about six and the last repeats the first.
"""

import importlib
import pkgutil

CASES = {
    name: case
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("test_")
    for name, case in importlib.import_module(f"{__name__}.{module.name}").CASES.items()
}
