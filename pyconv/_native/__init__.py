"""The Cython bindings. __init__.pyi lists and explains them."""

from pathlib import Path

try:
    from .extension import *  # noqa: F403
except ModuleNotFoundError as error:
    if error.name != f"{__name__}.extension":
        raise
    raise ImportError(
        f"pyconv's compiled extension is not in {Path(__file__).parent}. If that is a source "
        "folder, it hides any installed pyconv: start Python in another folder, or build the "
        "extension in place with `pip install -e .`"
    ) from None
