"""Build a lock's data and trainer without the `lock` workflow."""

import copy

import torch

from gausslock import LockContext
from gausslock.data.dataset import open_dataset
from gausslock.data.examples import get_framing
from gausslock.methods.data import create_lock_data
from gausslock.methods.hardened.config import HardenedMethod
from gausslock.methods.hardened.gate.config import GateConfig
from gausslock.models.generator import Rig
from gausslock.models.lgm.architecture import Architecture, parse_levels
from gausslock.models.lgm.model import LGM
from gausslock.models.splatter import architecture as splatter
from gausslock.models.splatter.model import SplatterImage, get_default_rig
from gausslock.models.transformer import architecture as transformer
from gausslock.models.transformer.model import GaussianTransformer
from gausslock.training.loop import Trainer
from gausslock.training.runtime import Runtime

RUNTIME = Runtime(torch.device("cpu"))
# Every stage of the gate, at a few steps each.
SHORT_GATE_LOCK = HardenedMethod(
    steps=3,
    batch_size=1,
    drift_budget="3@3e-4",
    unit_seed=0,
    gate_config=GateConfig(candidate_count=2, threshold_example_count=6),
)


def create_gate_model(down="32 32 64*", up="64* 64", blocks=1):
    """Return an untrained LGM. The default is the smallest that can carry the gate."""
    torch.manual_seed(0)
    architecture = Architecture(down=parse_levels(down), up=parse_levels(up), blocks=blocks)
    model = LGM(
        architecture, Rig(input_size=min(4 * architecture.input_multiple, 32), render_size=16)
    )
    model.initialise()
    return model.eval()


def create_gate_splatter(widths=(32, 32), blocks=1, attention_sizes=(8,)):
    """Return an untrained Splatter Image in which, as after training, every branch contributes."""
    torch.manual_seed(0)
    architecture = splatter.Architecture(
        size=16, widths=widths, blocks=blocks, attention_sizes=attention_sizes
    )
    return SplatterImage(architecture, get_default_rig(architecture)).eval()


def create_gate_transformer(width=32, block_count=4):
    """Return an untrained transformer. The default is the smallest that can carry the gate."""
    torch.manual_seed(0)
    architecture = transformer.Architecture(width=width, block_count=block_count, patch_size=4)
    model = GaussianTransformer(architecture, Rig(input_size=16, render_size=16))
    model.initialise()
    return model.eval()


GATE_MODELS = {
    "lgm": create_gate_model,
    "splatter": create_gate_splatter,
    "transformer": create_gate_transformer,
}


def load_lock_data(model, *roles_and_names):
    pairs = roles_and_names or (("source", "source:8"), ("target", "shoe:8"))
    framing = get_framing(model.rig)
    datasets = [(role, open_dataset(f"procedural:{name}", framing)) for role, name in pairs]
    return create_lock_data(datasets, 0, None)


def create_lock_trainer(original, method, data=None, runtime=RUNTIME):
    """Return the trainer of the method's first stage, which trains a copy of `original`."""
    context = LockContext(
        original=original, runtime=runtime, data=data or load_lock_data(original), seed=0
    )
    stage, model = method.create_stages(context)[0], copy.deepcopy(original)
    runtime.move_to_device(model)
    return Trainer(model, runtime, stage.create_objective(model), stage.optimization, 0)
