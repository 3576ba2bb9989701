"""Converting a model by changing the class of each convolution, and nothing else.

The modules stay the same objects, so their parameters, hooks and ties stay too.
"""

import functools
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from ._modules import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d

Model = TypeVar("Model", bound=nn.Module)

_COUNTERPARTS: dict[type, type] = {
    nn.Conv1d: Conv1d,
    nn.Conv2d: Conv2d,
    nn.Conv3d: Conv3d,
    nn.ConvTranspose1d: ConvTranspose1d,
    nn.ConvTranspose2d: ConvTranspose2d,
    nn.ConvTranspose3d: ConvTranspose3d,
}


def _computes_as(cls: type, base: type) -> bool:
    methods = ("forward", "_conv_forward")
    return issubclass(cls, base) and all(getattr(cls, m) is getattr(base, m) for m in methods)


def _new_converted(cls: type) -> Any:
    """Pickles name this function, so it must keep its name and place."""
    return object.__new__(_converted_class(cls))


@functools.cache
def _converted_subclass(cls: type, counterpart: type) -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return _new_converted, (cls,), self.__getstate__()  # pickle cannot find this class by name

    return type(cls.__name__, (cls, counterpart), {"__reduce_ex__": reduce})


def _converted_class(cls: type) -> type:
    for base, counterpart in _COUNTERPARTS.items():
        if _computes_as(cls, base):
            return counterpart if cls is base else _converted_subclass(cls, counterpart)
    return cls


def _convert_module(module: Any) -> None:
    cls = type(module)
    if isinstance(module, LazyModuleMixin) and module.cls_to_become is not None:
        module.cls_to_become = _converted_class(module.cls_to_become)
    elif parametrize.is_parametrized(module):
        # PyTorch made this class, and goes back to its base when the parametrization is removed.
        # Deep copies share it, so it must not be edited.
        base = _converted_class(cls.__bases__[0])
        if base is not cls.__bases__[0]:
            module.__class__ = type(cls.__name__, (base,), dict(vars(cls)))
    else:
        module.__class__ = _converted_class(cls)


def convert(model: Model) -> Model:
    """Makes the model's Conv1d/2d/3d and ConvTranspose1d/2d/3d run on pyconv, in place.

    Parameters, hooks and the state_dict stay as they are. A subclass that has its own `forward`
    is left alone. Returns `model`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if isinstance(module, tuple(_COUNTERPARTS)):
            _convert_module(module)
    return model
