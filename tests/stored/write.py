"""Writes the samples into a new folder, as the pyconv that is imported stores them."""

import os
import pickle
import re
import sys
from pathlib import Path

import torch
from stored import models, samples

import pyconv
import pyconv.torch
from pyconv._core.arguments import PASSES
from pyconv._cpu import tuning_file


def write_plans():
    """Each has a quarter of its solver's default block, so that it shows when it is used."""
    for name, problem in samples.TUNED.items():
        key = tuning_file.problem_key(problem._geometry, problem.layout == "NHWC")
        for isa in pyconv.available_isas():
            for pass_ in PASSES:
                for solver in pyconv.solvers(problem, pass_, isa=isa):
                    if solver.name == name and solver.config:
                        block = r"(?:(?<=pixels=)|(?<=tiles=))\d+"
                        config = re.sub(block, lambda size: str(int(size[0]) // 4), solver.config)
                        tuning_file.store(tuning_file.cpu_model(), isa, key, pass_, config)


def converted_models():
    torch.manual_seed(0)
    saved = {}
    for name, (model, x) in models.unconverted().items():
        pyconv.torch.convert(model)
        saved[name] = model, x, None if name == "lazy" else model(x).detach()
    return saved


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    os.environ["PYCONV_TUNING_FILE"] = str(folder / "tuning.json")
    objects = {
        "problems": samples.PROBLEMS,
        "frozen": [pyconv.freeze(w) for w in samples.FILTERS],
        "solvers": pyconv.solvers(samples.TUNED["direct"], "forward", isa="generic", threads=1),
    }
    for name, value in objects.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    torch.save(converted_models(), folder / "models.pt")
    write_plans()
    (folder / "tuning.json.lock").unlink()
