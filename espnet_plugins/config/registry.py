"""Registries of components: classes that a config selects by name or by `module.Class` path."""

import inspect
import json
import pkgutil
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from espnet_plugins.config.constraints import convert_value
from espnet_plugins.errors import CfsrError

# PyYAML parses a number such as 5e-4 as a string.
_SCIENTIFIC_NOTATION = re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+")


@dataclass(frozen=True)
class ComponentConfig:
    """A component's name (`<key>` in a config) and constructor arguments (`<key>_conf`)."""

    name: str
    conf: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class WeightedComponent:
    """One term of a weighted sum: a training loss or a beam search scorer."""

    component: ComponentConfig
    weight: float


@dataclass(frozen=True)
class Registry:
    """The classes that one config key can select. A class is imported only when it is selected.

    Attributes:
        key: The config key or command-line option that selects the class.
        base_class: The class that custom components must subclass, as `package.module:Class`.
        builtin_classes: Each built-in name's `module:Class`, relative to `espnet_plugins`.
        injected_arguments: Constructor arguments that the caller supplies and a config cannot set.
    """

    key: str
    base_class: str
    builtin_classes: Mapping[str, str]
    injected_arguments: tuple[str, ...] = ()

    def resolve_class(self, name: str) -> Any:
        """Import and return the class for a built-in name or a `module.Class` path.

        Raises:
            CfsrError: `name` is unknown, cannot be imported or is not a subclass of `base_class`.
        """
        if name in self.builtin_classes:
            return pkgutil.resolve_name(f"espnet_plugins.{self.builtin_classes[name]}")
        if "." not in name and ":" not in name:
            builtin_names = ", ".join(self.builtin_classes)
            raise CfsrError(
                f"{self.key} must be one of {builtin_names} or a module.Class path, got {name!r}"
            )
        try:
            custom_class = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise CfsrError(
                f"{self.key}: cannot import {name} ({error}); check the name and PYTHONPATH"
            ) from error
        base_class = pkgutil.resolve_name(self.base_class)
        if not (isinstance(custom_class, type) and issubclass(custom_class, base_class)):
            raise CfsrError(f"{self.key}: {name} is not a subclass of {base_class.__name__}")
        return custom_class

    def resolve_defaults(self, component: ComponentConfig) -> ComponentConfig:
        """Validate `component.conf` and add the default of every argument that it omits.

        A stored config is thus unaffected by a later change of a default. A class whose defaults
        depend on other arguments provides them through a `complete_conf(conf)` class method.

        Raises:
            CfsrError: The name is invalid, or an argument is unknown, missing or invalid.
        """
        component_class = self.resolve_class(component.name)
        complete_conf = getattr(component_class, "complete_conf", dict)
        try:
            conf = resolve_arguments(
                component_class,
                complete_conf(component.conf),
                self.injected_arguments,
                is_builtin=component.name in self.builtin_classes,
            )
        except CfsrError as error:
            raise CfsrError(f"{self._format_conf_key(component)}: {error}") from error
        return ComponentConfig(component.name, conf)

    def resolve_weighted_defaults(
        self, weighted_components: Mapping[str, WeightedComponent]
    ) -> dict[str, WeightedComponent]:
        """Apply `resolve_defaults` to each component, keeping its label and weight."""
        return {
            label: WeightedComponent(self.resolve_defaults(weighted.component), weighted.weight)
            for label, weighted in weighted_components.items()
        }

    def build_component(self, component: ComponentConfig, **injected_arguments: Any) -> Any:
        """Instantiate a component with its `conf` and `injected_arguments`.

        Raises:
            CfsrError: The name is invalid, or the constructor rejects the arguments.
        """
        return call_factory(
            self.resolve_class(component.name),
            self._format_conf_key(component),
            **injected_arguments,
            **component.conf,
        )

    def _format_conf_key(self, component: ComponentConfig) -> str:
        """Return the location of the component's arguments in a config, for error messages."""
        # A plural key (`losses`, `scorers`) contains the arguments itself and has no `_conf`.
        return f"{self.key}: {component.name}" if self.key.endswith("s") else f"{self.key}_conf"


def resolve_arguments(
    factory: Callable[..., Any],
    conf: Mapping[str, Any],
    injected_arguments: Collection[str],
    is_builtin: bool,
) -> dict[str, Any]:
    """Return `conf` with the defaults of `factory` added, as JSON-compatible values.

    Args:
        factory: The class or function that will be called with the result.
        conf: The arguments from the config.
        injected_arguments: Parameters that the caller supplies, which `conf` must not set.
        is_builtin: Whether to enforce the annotations of `factory`. Those of other packages are
            not enforced, because they can be narrower than the values that the code accepts.

    Raises:
        CfsrError: An argument is unknown, missing or invalid.
    """
    all_parameters = inspect.signature(factory).parameters.values()
    parameters = {
        parameter.name: parameter
        for parameter in all_parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        and parameter.name not in injected_arguments
    }
    accepts_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in all_parameters)
    for name in conf:
        if name in injected_arguments or not (accepts_kwargs or name in parameters):
            hint = f"expected one of {', '.join(parameters)}" if parameters else "remove it"
            raise CfsrError(f"unknown argument {name!r}; {hint}")

    arguments = dict(conf)
    for name, parameter in parameters.items():
        value = conf.get(name, parameter.default)
        if value is parameter.empty:
            raise CfsrError(f"required argument {name!r} is missing")
        value = _convert_argument(value, parameter, is_builtin)
        # A default that JSON cannot represent, such as a class, is left to the factory.
        with suppress(TypeError):
            arguments[name] = json.loads(json.dumps(value))
    return arguments


def call_factory[T](factory: Callable[..., T], config_key: str, /, **arguments: Any) -> T:
    """Return `factory(**arguments)`.

    Raises:
        CfsrError: The factory rejects the arguments. The message starts with `config_key`.
    """
    try:
        return factory(**arguments)
    except (TypeError, ValueError, RuntimeError, ArithmeticError, IndexError) as error:
        raise CfsrError(f"{config_key}: {error}") from error


def _convert_argument(value: Any, parameter: inspect.Parameter, is_builtin: bool) -> Any:
    """Convert `value` to the parameter's type: strictly if built in, otherwise where possible."""
    if is_builtin and parameter.annotation is not parameter.empty:
        return convert_value(parameter.name, value, parameter.annotation)
    if isinstance(value, str) and _SCIENTIFIC_NOTATION.fullmatch(value):
        return float(value)
    if type(parameter.default) in (int, float):
        with suppress(CfsrError):
            return convert_value(parameter.name, value, type(parameter.default))
    return value
