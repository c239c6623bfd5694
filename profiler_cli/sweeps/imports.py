"""Hash a user's Python module together with all that it imports, and run none of it."""

import ast
import contextlib
import site
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from profiler_cli.conversion.store import hash_files
from profiler_cli.toolbox.cache import digest


def hash_code(name: str) -> str:
    """Hash `package.module` or `file.py`: the user's files by content, and packages by version."""
    is_file = name.endswith(".py")
    path = Path(name).expanduser().absolute()
    folders = [str(path.parent if is_file else Path.cwd()), *filter(_is_users, sys.path)]
    files = [path] if is_file else list(_files_of(name, folders))
    packages = set() if files else {name.partition(".")[0]}
    for file in files:  # the list grows as imports are found
        for module, roots in _imports(file, folders):
            found = list(_files_of(module, roots))
            files += (each for each in found if each not in files)
            if not found:
                packages.add(module.partition(".")[0])
    packages -= sys.stdlib_module_names
    installed = metadata.packages_distributions() if packages else {}
    names = sorted({each for package in packages for each in installed.get(package, ())})
    return digest([hash_files(files), [(each, metadata.version(each)) for each in names]])


def _is_users(folder: str) -> bool:
    installed = sys.prefix, sys.base_prefix, site.getusersitepackages()
    return not any(Path(folder).absolute().is_relative_to(each) for each in installed)


def _imports(file: Path, folders: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each name that may be a module, with the folders that it is looked for in."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # loading it reports these
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, folders) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                roots = list(map(str, file.parents[node.level - 1 : node.level])) or folders
                prefix = f"{node.module}." if node.module else ""
                yield from ((prefix + alias.name, roots) for alias in node.names)


def _files_of(module: str, folders: Sequence[str]) -> Iterator[Path]:
    """Yield the file of each package on the way to a module, and the module's own."""
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return
        if spec.origin:
            yield Path(spec.origin)
        folders = [str(Path(folder, part)) for folder in folders]
