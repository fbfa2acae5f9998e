"""Prints the Python package's public names and signatures, one on each line. It reads the source, and imports nothing."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def exported(module: ast.Module) -> set[str]:
    for statement in module.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__":
            return set(ast.literal_eval(statement.value))
    raise SystemExit("a public module has no __all__")


def is_public(name: str) -> bool:
    return not name.startswith("_") or name.endswith("__")


def describe(prefix: str, statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yields the name that the statement defines with each line for it. Types are left out, since they may widen."""
    if isinstance(statement, ast.FunctionDef):
        for argument in ast.walk(statement.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        # Each keyword has a line of its own, so that adding one removes no line.
        arguments = statement.args
        for keyword, default in zip(arguments.kwonlyargs, arguments.kw_defaults):
            value = f"={ast.unparse(default)}" if default else ""
            yield statement.name, f"{prefix}.{statement.name}(*, {keyword.arg}{value})"
        arguments.kwonlyargs = []
        yield statement.name, f"{prefix}.{statement.name}({ast.unparse(arguments)})"
    elif isinstance(statement, ast.AnnAssign):
        name = ast.unparse(statement.target)
        yield name, f"{prefix}.{name}"
    elif isinstance(statement, ast.ClassDef):
        path = f"{prefix}.{statement.name}"
        yield statement.name, f"class {path}({', '.join(map(ast.unparse, statement.bases))})"
        for member in statement.body:
            yield from ((statement.name, line) for name, line in describe(path, member) if is_public(name))


def main() -> None:
    package = Path(sys.argv[1])
    modules = {"gpu_runtime": ["__init__.py", "_native.pyi", "_errors.py"], "gpu_runtime.torch": ["torch.py"]}
    for prefix, files in modules.items():
        trees = [ast.parse((package / file).read_text(encoding="utf-8")) for file in files]
        names = exported(trees[0])
        lines = [it for tree in trees for statement in tree.body for it in describe(prefix, statement)]
        if missing := names - {name for name, _ in lines}:
            raise SystemExit(f"{prefix} exports {sorted(missing)}, whose definitions were not found")
        print(*(line for name, line in lines if name in names), sep="\n")


if __name__ == "__main__":
    main()
