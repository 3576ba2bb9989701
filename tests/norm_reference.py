"""Norms by their definition, in float64, on arrays that are channels first."""

import numpy as np
from reference import activate, exact, slope


def _means(array, groups):
    if groups is None:
        return np.moveaxis(array, 1, 0).reshape(array.shape[1], -1).mean(1)
    return array.reshape(len(array), groups, -1).mean(2)


def _spread(values, x):
    """From an entry for each channel, or for each sample and group, to x's axes."""
    values = np.atleast_2d(exact(values))
    values = values.repeat(x.shape[1] // values.shape[1], 1)
    return values.reshape(values.shape + (1,) * (x.ndim - 2))


def _terms(x, mean, variance, scale, shift, eps, residual):
    """The standardised x, its slope in z, and z."""
    inverse = 1 / np.sqrt(_spread(variance, x) + eps)
    u = (x - _spread(mean, x)) * inverse
    scale = 1 if scale is None else _spread(scale, x)
    z = u * scale + (0 if shift is None else _spread(shift, x))
    return u, scale * inverse, z + (0 if residual is None else exact(residual))


def norm(
    x,
    scale=None,
    shift=None,
    groups=None,
    eps=1e-5,
    statistics=None,
    residual=None,
    activation=None,
):
    x = exact(x)
    if statistics is None:
        mean = _means(x, groups)
        mean += _means(x - _spread(mean, x), groups)  # what the first sum rounded off
        statistics = mean, _means((x - _spread(mean, x)) ** 2, groups)
    z = _terms(x, *statistics, scale, shift, eps, residual)[2]
    return activate(z, activation), *map(exact, statistics)


def norm_backward(
    x,
    dy,
    mean,
    variance,
    scale,
    shift,
    fixed,
    groups=None,
    eps=1e-5,
    residual=None,
    activation=None,
):
    x = exact(x)
    u, gain, z = _terms(x, mean, variance, scale, shift, eps, residual)
    dz = exact(dy) * slope(z, activation)
    dx = dz * gain
    if not fixed:
        dx = dx - _spread(_means(dx, groups), x) - u * _spread(_means(dx * u, groups), x)
    pixels = (0, *range(2, x.ndim))
    gradients = (scale, (dz * u).sum(pixels)), (shift, dz.sum(pixels)), (residual, dz)
    return dx, *(None if given is None else gradient for given, gradient in gradients)
