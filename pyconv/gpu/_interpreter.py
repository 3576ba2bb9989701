"""What must differ under TRITON_INTERPRET=1, which runs the kernels with NumPy."""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import triton
import triton.language as tl

INTERPRETED: bool = triton.knobs.runtime.interpret

if INTERPRETED:

    def inline(function):
        """Marks what kernels call. The interpreter would set itself up anew for each jit call."""
        return function

    def trip_count(count):
        """Its scalars are arrays of one element, which NumPy 2.4 no longer takes as integers."""
        return count.handle.data.item()

    def factor(tile):
        """It would multiply the bit patterns of bfloat16."""
        return tile.to(tl.float32)

else:
    inline = triton.jit

    @inline
    def trip_count(count):
        return count

    factor = trip_count
