"""Shows at run time the options that type checkers see in ``**options: Unpack[Group]``."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def listing_options(group: type, defaults: Mapping[str, Any] | None = None) -> Callable[[F], F]:
    """Return a decorator that lists a TypedDict's keys in a signature, for help() and notebooks.

    An option's default is None unless `defaults` has another.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *declared, others = signature.parameters.values()
        options = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=(defaults or {}).get(name),
                annotation=getattr(annotation, "__forward_arg__", annotation),
            )
            for name, annotation in group.__annotations__.items()
        ]
        parameters = [*declared, *options, others.replace(annotation=others.empty)]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate
