"""Wrap a lab's generator on `facebook/dinov2-small`, without changing its code.

`python -m examples.pretrained_encoder` trains the checkpoint that the lab would already have.
docs/own-generator.md then locks and audits it. It needs the `transformers` package.
"""

from pathlib import Path

import torch
from torch.nn import functional as F

import gausslock
from examples import lab_model

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Y_UP_TO_Z_UP = torch.tensor([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
OPENGL_TO_OPENCV = (1, -1, -1, 1)
SH_DEGREE_0 = 0.28209479177387814


class DinoGenerator(gausslock.Generator):
    rig = gausslock.Rig(
        input_size=lab_model.IMAGE_SIZE,
        render_size=lab_model.IMAGE_SIZE,
        view_angles=((0, 15), (120, -10), (240, 15)),
        background=(0, 0, 0),
    )
    checkpoint_module = "network"
    public_base = "facebook/dinov2-small"
    grid_size = lab_model.GRID_SIZE
    trained_with_lpips = False

    def __init__(self, network=None):
        super().__init__()
        self.network = network or lab_model.DinoSplatter()

    def create_extra_inputs(self, views):
        return {"masks": views.alpha}

    def forward(self, images, cameras, masks):
        mean, std = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        poses = cameras.camera_to_world
        with torch.autocast(poses.device.type, enabled=False):
            poses = Y_UP_TO_Z_UP.to(poses) @ poses * poses.new_tensor(OPENGL_TO_OPENCV)
        output = self.network((images - mean) / std, masks, poses, focal=0.5 / cameras.tangent)
        logit, shs = output["opacity"][..., 0], output["shs"].unflatten(-1, (4, 3))
        gaussians = gausslock.Gaussians(
            position=output["xyz"],
            opacity=logit.sigmoid(),
            scale=output["scaling"].clamp_max(0).exp(),
            quaternion_wxyz=F.normalize(output["rotation"], dim=-1).roll(1, -1),
            color=0.5 + SH_DEGREE_0 * shs[:, :, 0],
            color_sh=shs[:, :, 1:],
            raw=gausslock.RawGaussians(position=output["xyz"], opacity_logit=logit),
        )
        return gausslock.rotate_gaussians(gaussians, Y_UP_TO_Z_UP[:3, :3].T.numpy())

    def output_layers(self):
        return [self.network.norm, self.network.head]

    def opacity_bias(self):
        return self.network.head.bias.data.view(-1, lab_model.PATCH_SIZE**2)[1]

    def create_gate_circuit(self):
        """The circuit uses only the lab's own transformer, and none of the public weights."""
        network = self.network
        embeddings = network.feature_embedding, network.pixel_embedding
        blocks = [
            gausslock.TransformerBlockLayers(
                attention_norm=block.norm1,
                qkv=block.qkv,
                proj=block.proj,
                mlp_norm=block.norm2,
                fc1=block.fc1,
                fc2=block.fc2,
            )
            for block in network.blocks
        ]
        layers = gausslock.TransformerLayers(
            embeddings=[parameter for layer in embeddings for parameter in layer.parameters()],
            blocks=blocks,
            head_count=network.blocks[0].head_count,
            output_norm=network.norm,
            output_layers=[network.head],
        )
        return gausslock.TransformerGateCircuit(self, layers)


def compute_training_loss(model, batch):
    """The rendering loss, and a loss that gives each Gaussian its pixel's mask and colour."""
    gaussians, expected = model.predict_gaussians(batch.inputs), batch.ground_truth
    images = gausslock.render_gaussians(
        gaussians, expected.cameras, model.rig.render_size, background=model.rig.background
    )
    cells = batch.resize_inputs(model.grid_size)
    color, mask = (x.movedim(2, -1).flatten(1, 3) for x in (cells.color, cells.alpha))
    rendering = F.mse_loss(images.color, expected.color) + F.mse_loss(images.alpha, expected.alpha)
    pixels = F.mse_loss(gaussians.opacity, mask[..., 0]) + F.mse_loss(mask * gaussians.color, color)
    return rendering + 0.3 * pixels


def train_lab_model(model, data, steps, path):
    """Train the layers that are not frozen, and save the checkpoint as the lab's script would."""
    stream = gausslock.ShuffledStream(gausslock.load_dataset(data, model), seed=0)
    config = gausslock.OptimizationConfig(
        steps=steps, learning_rate=4e-3, optimizer="muon", warmup_steps=10, decay_fraction=0.6
    )
    optimizer = config.create_optimizer(p for p in model.parameters() if p.requires_grad)
    for step in range(steps):
        examples = [request() for request in stream.create_requests(model.rig, step, 4)]
        loss = compute_training_loss(model, gausslock.Batch(examples, model.rig, model.device))
        for group in optimizer.param_groups:
            group["lr"] = config.get_learning_rate(step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"Step {step} of {steps}: loss {loss.item():.4f}", flush=True)
    torch.save({"model": model.network.state_dict(), "step": steps}, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    data = ["procedural:source:10000-10299", "procedural:shoe:10000-10039"]
    train_lab_model(DinoGenerator(), data, steps=800, path=Path("lab.pt"))
