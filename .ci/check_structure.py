"""Check what import-linter does not: circles among modules, and the use of underscored members.

An underscore on a member, function or constant means that only its own package uses it. Imports
under `TYPE_CHECKING` and inside functions count like any other.
"""

import ast
import graphlib
import pathlib
import re
import sys
from collections.abc import Iterator

PRIVATE = re.compile(r"_(?!_)\w+")
# Those of named tuples, and the hooks of notebooks and scikit-learn.
OF_OTHER_LIBRARIES = re.compile(r"_(replace|asdict|fields|make|repr_\w+_|get_param_names)")


def modules(root: pathlib.Path) -> dict[str, ast.Module]:
    name = lambda path: ".".join(path.relative_to(root.parent).with_suffix("").parts)
    return {
        name(path).removesuffix(".__init__"): ast.parse(path.read_text("utf-8"))
        for path in sorted(root.rglob("*.py"))
    }


def package_of(module: str) -> str:
    return ".".join(module.split(".")[:2])


def imports(tree: ast.Module, known: dict[str, ast.Module]) -> Iterator[tuple[str, str]]:
    """Each module that is imported, with the name that is taken from it, if any."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names if alias.name in known)
        elif isinstance(node, ast.ImportFrom) and node.module in known:
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield (whole, "") if whole in known else (node.module, alias.name)


def circles(known: dict[str, ast.Module]) -> Iterator[str]:
    graph = {name: {module for module, _ in imports(tree, known)} for name, tree in known.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"These modules import in a circle: {' <- '.join(error.args[1])}"


def members(cls: ast.ClassDef) -> set[str]:
    """The names that a class defines, in its body or on `self`."""
    functions = {node.name for node in cls.body if isinstance(node, ast.FunctionDef)}
    fields = [node for node in cls.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    is_stored = lambda node: isinstance(getattr(node, "ctx", None), ast.Store)
    names = {n.id for field in fields for n in ast.walk(field) if is_stored(n) and hasattr(n, "id")}
    own = {n.attr for n in ast.walk(cls) if isinstance(n, ast.Attribute) and is_stored(n)}
    return functions | names | own


def uses(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """Members that are named as attributes, as keywords or by a string."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                yield node.lineno, name
            case ast.Constant(value=str(name)):
                yield node.lineno, name


def trespasses(known: dict[str, ast.Module]) -> Iterator[str]:
    classes = [
        (module, node)
        for module, tree in known.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    ]

    def inherited(module: str, cls: ast.ClassDef) -> Iterator[tuple[str, str]]:
        """Each member of the bases of a class, with its package."""
        near = {module, *(name for name, _ in imports(known[module], known))}
        near |= {name for other in near for name, _ in imports(known[other], known)}
        names = {ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in cls.bases}
        for home, base in classes:
            if base.name in names and home in near and base is not cls:
                yield from ((package_of(home), name) for name in members(base))
                yield from inherited(home, base)

    owners: dict[str, set[str]] = {}
    for module, cls in classes:
        foreign = {name for home, name in inherited(module, cls) if home != package_of(module)}
        for name in filter(PRIVATE.fullmatch, members(cls)):
            if name in foreign:
                yield f"{module}:{cls.lineno} overrides {name} of another package"
            else:
                owners.setdefault(name, set()).add(package_of(module))
    for module, tree in known.items():
        for line, name in uses(tree):
            is_foreign = name in owners and package_of(module) not in owners[name]
            if is_foreign and not OF_OTHER_LIBRARIES.fullmatch(name):
                yield f"{module}:{line} uses {name} of {' or '.join(sorted(owners[name]))}"
        for source, name in imports(tree, known):
            if PRIVATE.fullmatch(name) and package_of(source) != package_of(module):
                yield f"{module} imports {name} from {source}"


def faults(root: pathlib.Path) -> list[str]:
    known = modules(root)
    return [*circles(known), *trespasses(known)]


if __name__ == "__main__":
    sys.exit("\n".join(faults(pathlib.Path(sys.argv[1]).resolve())) or None)
