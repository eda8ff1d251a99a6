"""The generator base class, and the optional protocols that a generator may implement."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, get_protocol_members, is_protocol, runtime_checkable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gausslock.models.layout import CheckpointLayout
from gausslock.models.rig import Rig
from gausslock.models.weights import Settings, hash_weights, write_weights
from gausslock.storage.hashing import hash_values
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians
from gausslock.types.padding import pad_objects
from gausslock.types.view_batch import ViewBatch


@dataclass(frozen=True, kw_only=True)
class LossWeights:
    """Weights of the colour MSE, the alpha MSE and LPIPS. The defaults are LGM's."""

    color: float = 1.0
    alpha: float = 1.0
    lpips: float = 1.0


class Generator(nn.Module, ABC):
    """Maps posed views to Gaussians. Subclass it to lock and audit your own model."""

    rig: Rig
    trained_with_lpips: bool = True
    """Whether losses and scores include LPIPS by default."""
    loss_weights: LossWeights = LossWeights()
    """The loss that it was trained with, and that fine-tuning and attacks use."""
    channels_last: bool = False
    """Whether convolutions may use that memory format. It is faster, but `Tensor.view` can fail."""
    checkpoint_module: str | None = None
    """The submodule whose state dict is the checkpoint, if this class only wraps another model."""
    public_base: str | None = None
    """The default of `--public-base`, such as the Hugging Face name of a pretrained encoder."""
    saved_layout: CheckpointLayout = CheckpointLayout()
    """The key names and dtypes of the loaded checkpoint."""

    @abstractmethod
    def forward(
        self, images: Float[Tensor, "batch view 3 size size"], cameras: Cameras
    ) -> Gaussians | list[Gaussians]:
        """`images` range from 0 to 1 and are composited over the rig's background.

        If the number of Gaussians depends on the input, return a batch of one for each object.
        """

    def create_extra_inputs(self, views: ViewBatch) -> dict[str, Any]:
        """Return further keyword arguments of `forward`, such as the masks in `views.alpha`."""
        return {}

    def predict_gaussians(self, views: ViewBatch) -> Gaussians:
        """Call `forward` with all its inputs, and pad a list of objects to one batch."""
        output = self(views.color.contiguous(), views.cameras, **self.create_extra_inputs(views))
        is_list = isinstance(output, list) and {type(item) for item in output} == {Gaussians}
        return pad_objects(output) if is_list else output

    def create_blank_inputs(self) -> ViewBatch:
        """Return the input views of one empty scene."""
        rig = self.rig
        poses = torch.tensor(rig.create_input_poses()[None], device=self.device)
        return ViewBatch.create_blank(
            Cameras(poses, rig.fov_degrees), rig.input_size, rig.background
        )

    def state_dict(self, *args: Any, **options: Any) -> Any:
        if self.checkpoint_module:
            return self.get_submodule(self.checkpoint_module).state_dict(*args, **options)
        return super().state_dict(*args, **options)

    def load_state_dict(self, *args: Any, **options: Any) -> Any:
        if self.checkpoint_module:
            return self.get_submodule(self.checkpoint_module).load_state_dict(*args, **options)
        return super().load_state_dict(*args, **options)

    def get_settings(self) -> Settings:
        """Return every value besides the weights that determines the output."""
        return asdict(self.rig)

    def compute_fingerprint(self) -> str:
        return hash_values(
            type(self).__name__, self.get_settings(), hash_weights(self.state_dict())
        )

    def saved_weights(self) -> dict[str, Tensor]:
        """Return the tensors that `save` writes, in the dtypes that it writes."""
        return self.saved_layout.cast_to_saved(self.state_dict())

    def save(self, path: Path) -> None:
        layout = self.saved_layout
        weights = layout.rename_to_saved(self.saved_weights())
        write_weights(path, weights, None, layout.container.wrap_state_dict, layout.metadata)

    def round_as_saved(self) -> None:
        """Round the weights to their saved dtypes, so that scores match the saved file."""
        self.load_state_dict(self.saved_weights())

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


@runtime_checkable
class PixelAligned(Protocol):
    """Gaussians are ordered by view, row and column, one per cell of a square grid."""

    grid_size: int


@runtime_checkable
class HasOutputLayers(Protocol):
    def output_layers(self) -> list[nn.Module]:
        """Return the layers after the last shared features."""

    def opacity_bias(self) -> Tensor:
        """Return a view of the parameter that is added to every opacity logit."""


@runtime_checkable
class HasLoraTargets(Protocol):
    def lora_targets(self) -> list[str]:
        """Return the names of the attention projections, where the paper applies LoRA."""


@runtime_checkable
class HasInitializer(Protocol):
    def initialise(self) -> None:
        """Sample the initial weights for training from scratch."""


@runtime_checkable
class HasCheckpointing(Protocol):
    def set_checkpointing(self, on: bool) -> None:
        """Recompute activations in the backward pass. It is used if one object does not fit."""


@runtime_checkable
class HasInnerFeatures(Protocol):
    def feature_layers(self) -> list[nn.Module]:
        """Return layers from the bottleneck onward, with outputs shaped [image, channel, ...]."""


def describe_missing_protocol(model: Generator, protocol: type) -> str:
    members = get_protocol_members(protocol) if is_protocol(protocol) else ()
    missing = ", ".join(f"`{name}`" for name in sorted(members) if not hasattr(model, name))
    return f"the generator does not implement {protocol.__name__}" + f" ({missing})" * bool(missing)
