"""The check of circles and underscores can fail."""

import pathlib
import runpy

CHECK = runpy.run_path(str(pathlib.Path(__file__).parents[1] / ".ci" / "check_structure.py"))
FILES = {
    "low/base.py": "if TYPE_CHECKING:\n import top.high.own\nclass Base:\n _hook = _other = 1",
    "high/own.py": "from top.low.base import Base, _f\nclass Own(Base):\n _hook = Base._other",
}


def test_it_finds_each_kind_of_fault(tmp_path):
    for name, text in FILES.items():
        (path := tmp_path / "top" / name).parent.mkdir(parents=True)
        path.write_text(text, "utf-8")
    found = "\n".join(CHECK["faults"](tmp_path / "top"))
    for fault in "in a circle", "overrides _hook", "uses _other", "imports _f":
        assert fault in found
