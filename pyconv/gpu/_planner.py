"""From a nest and a config to a plan."""

from ._config import Config
from ._depthwise import plan_depthwise
from ._depthwise_weights import plan_depthwise_weights
from ._gemm import plan_gemm
from ._gemm_weights import plan_weight_gemm
from ._hopper import copies, shape
from ._hopper.windows import by_windows
from ._launch import Chip, Plan
from ._nest import Nest
from ._regroup import can_regroup
from ._strips import MAX_PIECE, piece_of


def is_depthwise(nest: Nest) -> bool:
    """Whether the depthwise kernels apply."""
    width = nest.axes[2]
    phases_fit = width.stride == 1 or (width.stride <= 8 and piece_of(nest) == width.taps)
    return nest.c == nest.k == 1 and not nest.matrix and (phases_fit or not nest.transposed)


def can_fold(nest: Nest) -> bool:
    return can_regroup(nest) if nest.pass_ == "backward_weight" else nest.transposed


def can_run(nest: Nest, config: Config, chip: Chip) -> bool:
    sides = [config.rows, config.columns]
    if not (1 <= config.warps <= 16 and config.stages and config.waves and config.merge):
        return False
    if config.solver == "tma":
        nest = by_windows(nest)
        return copies.has_room(nest) and shape.can_run(copies.on_copies(nest), config, chip)
    if config.solver == "depthwise":
        whole = not nest.transposed or config.depth % nest.axes[2].stride == 0
        fits = is_depthwise(nest) and whole and 1 <= config.depth <= MAX_PIECE
    else:
        sides.append(config.depth)
        folds = not config.fold or (can_fold(nest) and config.merge == 1)
        fits = folds and nest.groups % config.merge == 0 and 16 <= min(sides) <= max(sides) <= 512
    return fits and all(size.bit_count() == 1 for size in (*sides, config.warps))


def _plan_on_boxes(given: Nest, config: Config, chip: Chip) -> Plan:
    from ._hopper.gemm import plan_tma_gemm
    from ._hopper.gemm_weights import plan_tma_weight_gemm

    nest = by_windows(given)
    if nest.pass_ == "backward_weight":
        plan = plan_tma_weight_gemm(copies.on_copies(nest), config, chip, given)
    else:
        plan = plan_tma_gemm(copies.on_copies(nest), config, chip)
    return copies.plan_copies(nest, plan)


def plan_of(nest: Nest, config: Config, chip: Chip) -> Plan:
    if config.solver == "tma":
        return _plan_on_boxes(nest, config, chip)
    depthwise = config.solver == "depthwise"
    if nest.pass_ == "backward_weight":
        return (plan_depthwise_weights if depthwise else plan_weight_gemm)(nest, config, chip)
    return (plan_depthwise if depthwise else plan_gemm)(nest, config)
