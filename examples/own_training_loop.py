"""Train a defence in a loop of your own, and declare what it saw so that its audit is fair."""

from pathlib import Path

import torch

import gausslock


def main(source="procedural:source", target="procedural:shoe", steps=400, **audit_options):
    model = gausslock.load_model("builtin")
    sources = gausslock.split_dataset(gausslock.load_dataset(source, model), "source").train
    targets = gausslock.split_dataset(gausslock.load_dataset(target, model), "target").train

    def compute_error(dataset, step):
        requests = gausslock.ShuffledStream(dataset, seed=0).create_requests(model.rig, step, 2)
        batch = gausslock.Batch([request() for request in requests], model.rig, model.device)
        gaussians = model.predict_gaussians(batch.inputs)
        expected = batch.ground_truth
        images = gausslock.render_gaussians(gaussians, expected.cameras, model.rig.render_size)
        return (images.color - expected.color).square().mean()

    optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
    for step in range(steps):
        optimizer.zero_grad()
        (compute_error(sources, step) - 0.1 * compute_error(targets, step)).backward()
        optimizer.step()

    path = Path("defended.safetensors")
    model.save(path)
    gausslock.record_lock(
        path, original="builtin", targets_seen=[targets], sources_trained=[sources]
    )
    return gausslock.audit(
        path, original="builtin", source=[source], target=[target], out="audit", **audit_options
    )


if __name__ == "__main__":
    print(main(suite="quick").summary())
