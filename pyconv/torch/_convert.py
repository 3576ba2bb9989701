"""Converting a model by changing the class of each convolution, and nothing else.

The modules stay the same objects, so their parameters, hooks and ties stay too.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from .._core.arguments import ALGORITHMS, as_choice
from ._modules import (
    COUNTERPARTS,
    MARKS,
    Converted,
    converted_class,
    note_sizes,
    original_class,
    shield_hooks,
)

Model = TypeVar("Model", bound=nn.Module)


def _new_converted(cls: type) -> Any:
    """Pickles of 0.1.0 name this function, so it must keep its name and place."""
    return object.__new__(converted_class(cls))


def _convolutions(model: nn.Module) -> list[Any]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    return [module for module in model.modules() if isinstance(module, tuple(COUNTERPARTS))]


def _change_class(module: Any, change: Callable[[type], type]) -> type:
    """Returns the class that will compute."""
    cls = type(module)
    if isinstance(module, LazyModuleMixin) and module.cls_to_become is not None:
        module.cls_to_become = new = change(module.cls_to_become)
    elif parametrize.is_parametrized(module):
        # PyTorch made this class, and goes back to its base when the parametrization is removed.
        # Deep copies share it, so it must not be edited.
        new = change(cls.__bases__[0])
        if new is not cls.__bases__[0]:
            module.__class__ = type(cls.__name__, (new,), dict(vars(cls)))
    else:
        module.__class__ = new = change(cls)
    return new


def convert(model: Model, algorithm: Literal["auto", "direct", "winograd"] = "auto") -> Model:
    """Makes the model's Conv1d/2d/3d and ConvTranspose1d/2d/3d run on pyconv, in place.

    Parameters, hooks and the state_dict stay as they are. A subclass that has its own `forward`
    is left alone. `algorithm` is that of `pyconv.conv`, for every layer on the CPU; "winograd"
    leaves a pass that has no such plan to "auto". Returns `model`.
    """
    as_choice("algorithm", algorithm, ALGORITHMS)
    for module in _convolutions(model):
        if issubclass(_change_class(module, converted_class), Converted):
            module._pyconv_algorithm = algorithm
            note_sizes(module)
            shield_hooks(module)
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, in place: pyconv's modules become torch.nn's. Returns `model`."""
    for module in _convolutions(model):
        _change_class(module, original_class)
        for name in MARKS:
            vars(module).pop(name, None)
    return model
