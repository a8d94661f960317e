"""The checker that jaxtyping's pytest hook calls. NumPy arrays pass for JAX ones."""

import functools
import inspect
import types
import typing

import jax.numpy as jnp
from jaxtyping import AbstractArray, jaxtyped


def check_value(name, value, annotation):
    """Check the arrays in a value, through unions, tuples, lists and named tuples."""
    origin, item_types = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        errors = []
        for option in item_types:
            try:
                return check_value(name, value, option)
            except TypeError as error:
                errors.append(error)
        raise errors[0]
    if annotation is types.NoneType and value is not None:
        raise TypeError(f"{name} is not None")
    if origin is tuple and Ellipsis not in item_types:
        for index, (item, item_type) in enumerate(zip(value, item_types, strict=True)):
            check_value(f"{name}[{index}]", item, item_type)
    elif origin in (tuple, list):
        for index, item in enumerate(value):
            check_value(f"{name}[{index}]", item, item_types[0])
    elif inspect.isclass(annotation) and hasattr(annotation, "_fields"):
        check_fields(name, value, annotation)
    elif inspect.isclass(annotation) and issubclass(annotation, AbstractArray):
        is_array = annotation.array_type is typing.Any or isinstance(value, annotation.array_type)
        if value is None or not isinstance(
            array := value if is_array else jnp.asarray(value), annotation
        ):
            actual = "None" if value is None else f"{array.dtype}{array.shape}"
            raise TypeError(f"{name} is {actual}, not {annotation.__name__}")


@jaxtyped(typechecker=None)  # a named tuple's axes are its own
def check_fields(name, value, annotation):
    if not isinstance(value, annotation):
        raise TypeError(f"{name} is {type(value).__name__}, not {annotation.__name__}")
    for field, item_type in annotation.__annotations__.items():
        check_value(f"{name}.{field}", getattr(value, field), item_type)


def add_shape_checks(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_checked(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            check_value(name, value, signature.parameters[name].annotation)
        result = function(*arguments, **keywords)
        check_value("the result", result, signature.return_annotation)
        return result

    return call_checked
