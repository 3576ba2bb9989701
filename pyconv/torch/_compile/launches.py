"""Adding a convolution, its gradients or a norm to a program. All tensors here are outlines."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._core.arguments import ACTIVATIONS, BACKWARD_BIAS, BACKWARD_WEIGHT, FORWARD
from ..._core.layout import dense_strides
from .._aten import Settings
from .._memory import DTYPES, Allocate
from .._plans import Given, plan_backward, plan_forward, planned
from .program import Draft, outline


def like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, device="meta")


class Layout(NamedTuple):
    """How a kernel's results lie. A gradient lies as its operand does."""

    order: tuple[int, ...] | None = None  # of y's axes, outermost first; None for that of x

    def __call__(
        self, pass_: int, shape: tuple[int, ...], given: Given, settings: Settings
    ) -> tuple[Sequence[int], Allocate]:
        x = given["input"]
        if pass_ == FORWARD:
            result = self.output(shape, x)
        elif pass_ == BACKWARD_BIAS:
            result = outline(shape, (1,), x.dtype)
        else:
            result = like(given["weight"] if pass_ == BACKWARD_WEIGHT else x)
        return result.stride(), partial(outline, shape, result.stride(), x.dtype)

    def output(self, shape: Sequence[int], x: Tensor) -> Tensor:
        if self.order is None:
            return like(x)
        return outline(shape, dense_strides(shape, 1, self.order), x.dtype)


def _with_packed(launch: _native.Launch, packed: _native.PackedWeights, *addresses: int) -> None:
    launch(*addresses, packed=packed)


def convolve(
    draft: Draft, layout: Layout, tensors: Sequence[Any], packed: int | None, *options: Any
) -> Tensor:
    """`tensors` are x, w, bias and residual. `packed` is the number of one of the run's extras."""
    allocate, launch = planned(plan_forward, layout, tensors, *options)
    operands = [y := allocate(), *(each for each in tensors if each is not None)]
    if packed is None:
        draft.call(launch, operands, [y])
    else:
        draft.call(partial(_with_packed, launch), [packed, *operands], [y])
    return y


def _may_take_place(draft: Draft, old: Tensor | None, new: Tensor) -> bool:
    return old is not None and old in draft.made and old.stride() == new.stride()


def convolve_backward(
    draft: Draft, tensors: Sequence[Tensor], settings: Any, needs: Any, onto: Tensor | None
) -> Sequence[Any]:
    """dx, dw and db, from x, w and dy. If dx could be added to `onto`, it is that tensor."""
    for_dx, for_dw, for_db = planned(plan_backward, Layout(), tensors, settings, needs)
    dx: Any = None
    dw = db = None
    if for_dw:
        dw, db = for_dw.allocate(), for_db and for_db()
        biases = [] if db is None else [db]
        draft.call(for_dw.launch, [dw, *tensors, *biases], [dw, *biases])
    elif for_db:
        draft.call(for_db.launch, [db := for_db.allocate(), *tensors], [db])
    if for_dx:  # last, so that the layer below finds it in cache
        dx, launch = for_dx.allocate(), for_dx.launch
        if _may_take_place(draft, onto, dx):
            dx, launch = onto, partial(launch, accumulate=True)
        draft.call(launch, [dx, *tensors], [dx])
    return dx, dw, db


def sum_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


class NormOptions(NamedTuple):
    groups: int | None = 0  # 0 for batch norm, and None for instance norm
    statistics: str | None = None  # "measured" or "given"
    eps: float = 0.0
    activation: str | None = None
    slope: float = 0.0

    def groups_of(self, x: Tensor) -> int:
        return x.shape[1] if self.groups is None else self.groups


def _plan_norm(names: Sequence[str], tensors: Sequence[Tensor], options: NormOptions) -> Any:
    x = tensors[names.index("x")]
    norm = _native.Norm(
        DTYPES[x.dtype],
        x.shape,
        backward="dy" in names,
        groups=options.groups_of(x),
        statistics=options.statistics,
        eps=options.eps,
        activation=ACTIVATIONS.index(options.activation),
        negative_slope=options.slope,
        threads=torch.get_num_threads(),
    )
    return _native.NormLaunch(norm, dict(zip(names, map(Tensor.stride, tensors), strict=True)))


def _norm_tensor(name: str, x: Tensor, layout: Layout, groups: int) -> Tensor:
    if name in ("mean", "variance") and groups:
        return outline((len(x), groups), (groups, 1), sum_type(x.dtype))
    if name in ("mean", "variance", "scale", "shift", "dscale", "dshift"):
        return outline(x.shape[1:2], (1,), sum_type(x.dtype))
    return layout.output(x.shape, x)


def normalize(
    draft: Draft,
    options: NormOptions,
    wanted: Sequence[str],
    layout: Layout | None = None,
    spare: Tensor | None = None,
    **given: Any,
) -> dict[str, Tensor]:
    """Either pass, with tensors named as the C API's slots. The first result may take the place
    of `spare`, which must be dy or the residual: fresh memory would be read for nothing."""
    x, given = given["x"], {name: each for name, each in given.items() if each is not None}
    new = partial(_norm_tensor, x=x, layout=layout or Layout(), groups=options.groups_of(x))
    for name, tensor in given.items():
        if tensor.shape != (shape := new(name).shape):
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but needs {tuple(shape)}")
    results = {name: new(name) for name in wanted}
    if spare is not None and _may_take_place(draft, spare, results[wanted[0]]):
        results[wanted[0]] = spare
    names, tensors = zip(*(given | results).items(), strict=True)
    draft.call(planned(_plan_norm, names, tensors, options), tensors, [*results.values()])
    return results
