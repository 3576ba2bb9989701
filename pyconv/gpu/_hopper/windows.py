"""Along an unpadded width with a stride, each window of the filter can be taken for one pixel.

Its channels are those of all its taps. With 3 channels, 2 taps and stride 2:

    x    |r g b r g b|r g b r g b|r g b r g b|     3 pixels of 6 channels, under 1 tap

So patches of an image get channels enough for a box, and a box may be wide even if the stride does
not divide the width. Windows that are only read may overlap.
"""

import dataclasses

from .._nest import Axis, Nest, Operand


def _has_windows(nest: Nest) -> bool:
    width, image = nest.axes[2], nest.target if nest.transposed else nest.source
    operands = image, nest.weight, nest.residual or image
    if nest.groups > 1 or width.stride == 1 or width.pad or width.dilation > 1:
        return False
    if width.taps == 1 and width.source % width.stride == 0:
        return False  # its boxes are as good already
    if any(len(each.channels) > 1 for each in operands) or not image.channels_last:
        return False
    if width.taps > 1 and image.strides[2] != nest.filter_shape[1]:
        return False
    if nest.transposed:
        return width.taps == width.stride and width.target == width.source * width.stride
    return (width.target - 1) * width.stride + width.taps <= width.source


def _joined(operand: Operand, taps: int, step: int) -> Operand:
    """`step` pixels lie between a window and the next."""
    ((size, stride),), (*others, across) = operand.channels, operand.strides
    is_dense = taps == 1 or across == size * stride
    channels = ((taps * size, stride),) if is_dense else ((taps, across), (size, stride))
    return dataclasses.replace(operand, channels=channels, strides=(*others, across * step))


def by_windows(nest: Nest) -> Nest:
    """The nest itself where that cannot be done."""
    if not _has_windows(nest):
        return nest
    width = nest.axes[2]
    taps, count = width.taps, width.source if nest.transposed else width.target
    step = width.stride * (count > 1)
    nest = dataclasses.replace(
        nest, axes=(*nest.axes[:2], Axis(count, count)), weight=_joined(nest.weight, taps, 0)
    )
    if not nest.transposed:
        return dataclasses.replace(nest, c=taps * nest.c, source=_joined(nest.source, taps, step))
    bias, residual = nest.bias, nest.residual
    return dataclasses.replace(
        nest,
        k=taps * nest.k,
        target=_joined(nest.target, taps, step),
        bias=bias and dataclasses.replace(bias, outer=((taps, 0), *bias.outer)),
        residual=residual and _joined(residual, taps, step),
    )
