"""Run attacks of the catalogue on procedural objects."""

import torch

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.catalogue import ATTACKS
from gausslock.attacks.model_attack import ModelAttack
from gausslock.data.dataset import open_dataset
from gausslock.data.examples import get_framing, iterate_evaluation_examples
from gausslock.experiments.evaluator import Evaluator
from gausslock.training.runtime import Runtime

RUNTIME = Runtime(torch.device("cpu"))


def open_procedural(model, selection):
    return open_dataset(f"procedural:{selection}", get_framing(model.rig))


def create_context(model, targets="shoe:3", sources="source:4", **options):
    targets, sources = (open_procedural(model, selection) for selection in (targets, sources))
    return AttackContext(model=model, runtime=RUNTIME, targets=targets, sources=sources, **options)


def find_attack(name):
    (attack,) = (entry.attack for entry in ATTACKS if entry.attack.name == name)
    return attack


def apply_edit(edit, context):
    return ModelAttack(name="edit", edit=edit).start(context, 0, 0).predictor.model


def load_batch(model, dataset):
    (batch,) = RUNTIME.iterate_batches(model, iterate_evaluation_examples(dataset, model.rig))
    return batch


def measure_gain(model, dataset):
    """Return the PSNR above that of a blank image."""
    scores = Evaluator(model.rig, RUNTIME, show_progress=False).evaluate_model(model, dataset)
    return scores.psnr - scores.blank_psnr
