"""pyconv for JAX: `conv_general_dilated`, with the arguments and results of jax.lax's.

_functional -> _primitive -> _cpu -> the C handler in _native/xla
     |             |
     +-------------+-> jax.lax, for what pyconv does not serve

_convolution describes what the primitive computes, and _batching is its rule for vmap.
"""

try:
    import jax as _jax  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "jax":
        raise
    raise ModuleNotFoundError("pyconv.jax needs JAX: pip install jax", name="jax") from None

from ._functional import conv_general_dilated

__all__ = ["conv_general_dilated"]
