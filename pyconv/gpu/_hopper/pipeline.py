"""A block's warps have one job each: one loads boxes, and teams of four multiply them.

The boxes for a step of the sum take one stage of a ring in shared memory:

    loader    waits for `empty`, starts the copies           which signal `full` when they land
    teams     wait for `full`, start the products            and signal `empty` a step later

So the loader runs ahead by as many steps as there are stages, into the next tile too. A team has
64 rows of the tile, and its own left boxes; the right ones serve all. Or teams take whole tiles in
turn, and one stores while the other multiplies. Right boxes that are the same for all of a block's
tiles may be kept: they come with its first tile, and have a place for each step. Columns that are
not a power of two are made in two parts, each with its own right boxes and sums.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import triton.language as tl

from .._interpreter import trip_count
from .._launch import follow_previous
from . import gluon
from .gluon import inline


@inline
def new_ring(left, right, q: tl.constexpr):
    """`right` has a descriptor for each of the widths."""
    rights = ()
    for part in tl.static_range(len(right)):
        rights += (gluon.new_boxes(right[part], q.right_stages * q.rights),)
    return (
        gluon.new_boxes(left, q.stages * q.sharers * q.lefts),
        rights,
        gluon.new_barriers(q.stages, 1),
        gluon.new_barriers(q.stages, q.sharers),
    )


@inline
def _job(function: tl.constexpr, given, team: tl.constexpr, p: tl.constexpr):
    """Gluon starts only functions that it knows by name."""
    if team is None:
        function(given, p)
    else:
        function(given, team, p)


@inline
def run_block(load: tl.constexpr, work: tl.constexpr, given, p: tl.constexpr):
    """load(given, p) beside work(given, team, p) for each team."""
    follow_previous()
    many: tl.constexpr = p.pipeline.team_registers
    few: tl.constexpr = p.pipeline.LOADER_REGISTERS
    # Gluon takes no list that was built in a loop. The first team keeps the registers left over.
    if p.pipeline.teams == 1:
        gluon.specialize([(_job, (work, given, 0, p)), (_job, (load, given, None, p))], [1], [few])
    elif p.pipeline.teams == 2:
        gluon.specialize(
            [
                (_job, (work, given, 0, p)),
                (_job, (work, given, 1, p)),
                (_job, (load, given, None, p)),
            ],
            [4, 1],
            [many, few],
        )
    else:
        gluon.specialize(
            [
                (_job, (work, given, 0, p)),
                (_job, (work, given, 1, p)),
                (_job, (work, given, 2, p)),
                (_job, (load, given, None, p)),
            ],
            [4, 4, 1],
            [many, many, few],
        )


@inline
def load_step(ring, step, left, left_corners, right, right_corners, q: tl.constexpr):
    """`step` counts from the block's start."""
    lefts, rights, full, empty = ring
    stage = step % q.stages
    gluon.wait(empty.index(stage), (step // q.stages + 1) % 2)
    landed = full.index(stage)
    if q.kept == 0 or step < q.kept:
        gluon.expect_bytes(landed, q.left_bytes + q.right_bytes)
        for part in tl.static_range(len(right)):
            for i in tl.static_range(q.rights):
                box = rights[part].index(step % q.right_stages * q.rights + i)
                gluon.load_box(right[part], right_corners[part][i], landed, box)
    else:
        gluon.expect_bytes(landed, q.left_bytes)
    for i in tl.static_range(len(left_corners)):
        gluon.load_box(left, left_corners[i], landed, lefts.index(stage * len(left_corners) + i))


@inline
def _matrix(box, rows: tl.constexpr, columns: tl.constexpr, transposed: tl.constexpr):
    if transposed:
        return box.reshape((columns, rows)).permute((1, 0))
    else:
        return box.reshape((rows, columns))


@inline
def _settled(sums, pending: tl.constexpr):
    """Waits until only so many products are under way."""
    done = gluon.wait_for_products(pending, deps=sums)
    return (done,) if len(sums) == 1 else done


@inline
def _release(ring, step, has_step, q: tl.constexpr):
    gluon.arrive(ring[3].index((step + q.stages) % q.stages), pred=has_step)


@inline
def own_zero(team: tl.constexpr):
    """Where two teams work out the same address of a box, ptxas 12.8 may have one of them read a
    register that only the other's code sets. So each counts its steps from a zero that no compiler
    can know: the grid has only one axis."""
    return tl.program_id(team) if team else 0


@inline
def not_zero(steps):
    """If a sum might have no steps, ptxas may wait for each product before it starts the next."""
    return tl.maximum(steps, 1)


@inline
def _start_step(ring, step, team: tl.constexpr, sums, q: tl.constexpr):
    share, started = team % q.sharers, ()
    right_stage = step % q.right_stages if q.right_stages > 1 else own_zero(team)
    for part in tl.static_range(len(q.widths)):
        for j in tl.static_range(len(q.pairs)):
            total = sums[part * len(q.pairs) + j]
            for term in tl.static_range(len(q.pairs[j])):
                left = (step % q.stages * q.sharers + share) * q.lefts + q.pairs[j][term][0]
                right = right_stage * q.rights + q.pairs[j][term][1]
                a = _matrix(ring[0].index(left), 64, q.depth, q.left_transposed)
                b = _matrix(ring[1][part].index(right), q.depth, q.widths[part], q.right_transposed)
                total = gluon.start_product(a, b, total, is_async=True)
            started += (total,)
    return started


@inline
def start_sums(ring, first, steps, team: tl.constexpr, q: tl.constexpr):
    """Starts the products of so many steps."""
    full, sums = ring[2], ()
    for j in tl.static_range(len(q.widths) * len(q.pairs)):
        sums += (gluon.as_pending(gluon.zero_sums(q.widths[j // len(q.pairs)])),)
    for i in range(trip_count(steps)):
        gluon.wait(full.index((first + i) % q.stages), (first + i) // q.stages % 2)
        settled = _settled(_start_step(ring, first + i, team, sums, q), q.products * len(q.widths))
        _release(ring, first + i - 1, i > 0, q)
        sums = ()
        for j in tl.static_range(len(settled)):
            sums += (gluon.as_pending(settled[j]),)
    return sums


@inline
def finish_sums(ring, first, steps, sums, q: tl.constexpr):
    """For each of the widths, its sums."""
    totals, parts = _settled(sums, 0), ()
    _release(ring, first + steps - 1, steps > 0, q)
    for part in tl.static_range(len(q.widths)):
        parts += (totals[part * len(q.pairs) : (part + 1) * len(q.pairs)],)
    return parts


@inline
def _narrowed(tiles, columns: tl.constexpr):
    if tiles[0].shape[1] == columns:
        return tiles
    else:
        halves = ()
        for i in tl.static_range(len(tiles)):
            halves += tl.split(tiles[i].reshape(64, 2, tiles[i].shape[1] // 2).permute(0, 2, 1))
        return _narrowed(halves, columns)


@inline
def store_sums(tensor, corner, box, sums, q: tl.constexpr):
    """In pieces that fit a team's staging box. Their columns are the tensor's last axis."""
    pieces = _narrowed((sums.to(tensor.dtype),), q.staged)
    for i in tl.static_range(len(pieces)):
        first = corner[len(corner) - 1] + i * pieces[i].shape[1]
        gluon.store_box(tensor, corner[: len(corner) - 1] + (first,), box, pieces[i])  # noqa: RUF005
