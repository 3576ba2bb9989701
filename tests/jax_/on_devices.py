"""Sharded programs. XLA takes its number of devices once, so this is a process of its own."""

import functools

import jax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from .jax_checks import assert_close, assert_like_lax, engines, layer, ours, theirs

jax.config.update("jax_num_cpu_devices", 4)
CALL = layer(x=(8, 9, 8, 6), padding="SAME")


def with_gradients(conv):
    return lambda x, w: (conv(x, w), jax.grad(lambda x, w: (conv(x, w) ** 2).sum(), (0, 1))(x, w))


def placed(mesh, x_spec):
    return jax.device_put(CALL[:2], (NamedSharding(mesh, x_spec), NamedSharding(mesh, P())))


def sharded(conv, **options):
    return jax.shard_map(conv, in_specs=(P("n"), P()), out_specs=P("n"), **options)


def check_left_to_lax(x, w, wrap=lambda conv: conv):
    got, want = (jax.jit(with_gradients(wrap(CALL.of(each)))) for each in (ours, theirs))
    assert engines(got, x, w)[0] == 0
    assert_close(got(x, w), want(x, w))


def check_shard_map(mesh, **options):
    wrap, operands = functools.partial(sharded, mesh=mesh, **options), placed(mesh, P("n"))
    assert_like_lax(lambda conv: with_gradients(wrap(conv)), CALL, *operands)
    assert_close(wrap(CALL.of(ours))(*operands), CALL.of(theirs)(*CALL[:2]))


automatic = jax.make_mesh((4,), ("n",), (AxisType.Auto,))
check_shard_map(automatic)
check_shard_map(automatic, check_vma=False)
check_left_to_lax(*placed(automatic, P("n")))

explicit = jax.make_mesh((2, 2), ("n", "h"), (AxisType.Explicit,) * 2)
assert_like_lax(lambda conv: conv, CALL, *placed(explicit, P("n")))
with jax.set_mesh(explicit):
    assert_like_lax(with_gradients, CALL, *placed(explicit, P("n")))
    check_shard_map(explicit)
    check_left_to_lax(*placed(explicit, P(None, None, "h")))
    check_left_to_lax(*placed(explicit, P("n")), functools.partial(sharded, axis_names={"n"}))
    x, w = placed(explicit, P("n"))
    check_left_to_lax(x[:, None], w, lambda conv: jax.vmap(conv, (0, None)))
print("ok")
