"""Find the users' code that a definition refers to, by parsing files without running them."""

import ast
import importlib.util
import site
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

LIBRARY_PACKAGES = ("builtins", "abc", "typing", "torch", "espnet2", "espnet_plugins")
_STAR_IMPORT = "*"
_MAX_REFERENCE_PARTS = 32  # ends the search if modules import each other's attributes in a cycle
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

type _Reference = tuple[str, ...]  # the parts of a dotted name


@dataclass(frozen=True)
class _Module:
    """The parsed source of a module.

    Attributes:
        statements: The top-level statements, other than imports and the `__main__` block.
        imports: The absolute references that each name is imported from, in any scope.
    """

    statements: list[ast.stmt]
    imports: dict[str, list[_Reference]]


def find_referenced_sources(cls: type) -> list[str]:
    """Return the normalized source of `cls` and of the top-level statements that it depends on.

    Names are followed transitively through imports, into the package of `cls` and into any module
    that is not installed in site-packages. A module that is used other than through an attribute
    is included whole.
    """
    module_path = tuple(cls.__module__.split("."))
    finder = _SourceFinder(own_package=module_path[0])
    pending = [(*module_path, cls.__qualname__.partition(".")[0])]
    visited = set()
    while pending:
        reference = pending.pop()
        if reference not in visited and len(reference) <= _MAX_REFERENCE_PARTS:
            visited.add(reference)
            pending += finder.visit_reference(reference)
    return sorted(finder.sources)


class _SourceFinder:
    """Collects `sources`: the statements behind each visited definition, as one text."""

    def __init__(self, own_package: str) -> None:
        self.sources: set[str] = set()
        self._own_package = own_package
        self._modules: dict[str, _Module] = {}
        self._visited_definitions: set[_Reference] = set()

    def visit_reference(self, reference: _Reference) -> Iterator[_Reference]:
        """Record the source of an absolute `reference`, and yield the references that it makes."""
        spec = self._find_user_package(reference[0])
        attributes = reference[1:]
        while spec is not None:
            if spec.name not in self._modules:
                self._modules[spec.name] = _parse_module(spec)
            yield from self._visit_attributes(spec.name, attributes)
            if not (attributes and spec.submodule_search_locations):
                break
            # Unlike `importlib.util.find_spec`, this does not import the parent package.
            search_path = list(spec.submodule_search_locations)
            spec = _find_submodule(spec.name, attributes[0], search_path)
            attributes = attributes[1:]

    def _visit_attributes(self, module_name: str, attributes: _Reference) -> Iterator[_Reference]:
        module = self._modules[module_name]
        module_path = tuple(module_name.split("."))
        statements = module.statements
        if attributes:
            name, *rest = attributes
            yield from ((*target, *rest) for target in module.imports.get(name, ()))
            yield from ((*target, *attributes) for target in module.imports.get(_STAR_IMPORT, ()))
            statements = [node for node in statements if name in _list_modified_names(node)]
        definition = (*module_path, *attributes[:1])
        if statements and definition not in self._visited_definitions:
            self._visited_definitions.add(definition)
            self.sources.add("\n".join(map(ast.unparse, statements)))
            for statement in statements:
                yield from ((*module_path, *name) for name in _list_dotted_names(statement))

    def _find_user_package(self, name: str) -> ModuleSpec | None:
        """Return the spec of the top-level module `name`, or None if it is missing or a library."""
        if name in LIBRARY_PACKAGES or name in sys.stdlib_module_names:
            return None
        try:
            spec = importlib.util.find_spec(name)
        except ValueError:  # the module was created at run time, as `__main__` is
            return None
        if spec is None or name == self._own_package:
            return spec
        location = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
        library_directories = (*site.getsitepackages(), site.getusersitepackages())
        return None if any(map(location.is_relative_to, library_directories)) else spec


def _find_submodule(package_name: str, name: str, search_path: list[str]) -> ModuleSpec | None:
    """Return the spec of a submodule, or None if `name` is not one."""
    # The spec of a namespace package looks up its parent in `sys.modules`, unless it has no parent.
    spec = PathFinder.find_spec(name, search_path)
    if spec is not None:
        spec.name = f"{package_name}.{name}"
    return spec


def _parse_module(spec: ModuleSpec) -> _Module:
    """Parse the module's file. A compiled module and a namespace package are empty."""
    tree = ast.Module([], [])
    if spec.origin and spec.origin.endswith(".py"):
        with suppress(OSError, SyntaxError):  # importing the module reports the error
            tree = ast.parse(Path(spec.origin).read_bytes())
    imports = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                parts = tuple(alias.name.split("."))
                imports[alias.asname or parts[0]].append(parts if alias.asname else parts[:1])
        elif isinstance(node, ast.ImportFrom):
            package_parts = (spec.parent or "").split(".")
            parent = package_parts[: len(package_parts) + 1 - node.level] if node.level else []
            source = (*parent, *(node.module.split(".") if node.module else ()))
            for alias in node.names:
                target = source if alias.name == _STAR_IMPORT else (*source, alias.name)
                imports[alias.asname or alias.name].append(target)
    statements = [
        node
        for node in tree.body
        if not isinstance(node, ast.Import | ast.ImportFrom)
        and not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'")
    ]
    return _Module(statements, imports)


def _list_modified_names(node: ast.AST) -> Iterator[str]:
    """Yield each global name that a top-level statement defines or may modify."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        # The first name of `TABLE[key]` or `TABLE.update(...)`.
        yield from [name[0] for name in _list_dotted_names(node)][:1]
        if isinstance(node, ast.Tuple | ast.List):
            for element in node.elts:
                yield from _list_modified_names(element)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _list_modified_names(child)


def _list_dotted_names(node: ast.AST) -> Iterator[_Reference]:
    """Yield each name in `node`, followed by the attributes that are looked up on it."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _list_dotted_names(child)
