"""A black-box attack: transform the input, run the model, edit its output, and map that back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np
import torch

from gausslock.attacks.attack import Attack, AttackContext, AttackSession, Tier
from gausslock.attacks.black_box.input_transforms import InputTransform, TransformContext
from gausslock.attacks.black_box.mesh_transforms import (
    MeshTransform,
    TransformedMesh,
    apply_mesh_transforms,
)
from gausslock.attacks.black_box.output_edits import ModelInput, OutputEdit
from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.errors import InputError
from gausslock.models.generator import PixelAligned
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.render.meshes import render_scene
from gausslock.training.inference import InputObject, ModelPredictor
from gausslock.types.gaussian_transforms import (
    create_affine_map,
    deform_gaussians,
    merge_gaussians,
    select_object,
    stack_objects,
)
from gausslock.types.gaussians import Gaussians
from gausslock.types.views import Views

MISSING_MESH_REASON = "it changes a mesh, and some target objects have only posed views"

Stage = MeshTransform | InputTransform | OutputEdit


@dataclass(frozen=True)
class Pipeline:
    """The stages run in the order of these fields, and are undone in the reverse order."""

    mesh_transforms: tuple[MeshTransform, ...] = ()
    input_transforms: tuple[InputTransform, ...] = ()
    output_edits: tuple[OutputEdit, ...] = ()

    @classmethod
    def from_stages(cls, *stages: Stage) -> Pipeline:
        return cls(
            tuple(stage for stage in stages if isinstance(stage, MeshTransform)),
            tuple(stage for stage in stages if isinstance(stage, InputTransform)),
            tuple(stage for stage in stages if isinstance(stage, OutputEdit)),
        )

    def supports_object(self, asset: Asset) -> bool:
        return isinstance(asset, MeshAsset) or not self.mesh_transforms


@dataclass(frozen=True, kw_only=True)
class Query:
    """One call of the model for one object."""

    object_index: int
    views: Views
    object_transform: np.ndarray
    """The affine map of the world under which `views` show the mesh or object."""
    mesh: TransformedMesh | None


@dataclass(frozen=True)
class PipelineRunner:
    """Runs pipelines on one micro-batch. Consecutive ones with one input share model calls."""

    context: AttackContext
    objects: Sequence[InputObject]
    seed: int
    _responses: dict[Pipeline, list[tuple[Query, Gaussians]]] = field(default_factory=dict)

    @torch.no_grad()
    def run_pipeline(self, pipeline: Pipeline) -> dict[int, Gaussians]:
        """Return a batch of one, by index, for each of the objects that `pipeline` supports."""
        key = replace(pipeline, output_edits=())
        if key not in self._responses:
            self._responses.clear()  # Only the last is kept, which bounds the memory.
            self._responses[key] = list(self._generate_responses(key))
        parts: dict[int, list[Gaussians]] = {}
        for query, gaussians in self._responses[key]:
            if pipeline.output_edits:
                model_input = self._create_model_input(query.views)
                for edit in pipeline.output_edits:
                    gaussians = edit.apply(gaussians, model_input)
            for transform in reversed(pipeline.input_transforms):
                gaussians = transform.invert_in_model_frame(gaussians, self.context.model.rig)
            parts.setdefault(query.object_index, []).append(self._map_back(gaussians, query))
        return {index: merge_gaussians(gaussians) for index, gaussians in parts.items()}

    def _create_model_input(self, views: Views) -> ModelInput:
        model = self.context.model
        batch = Batch([Example(views, views)], model.rig, self.context.runtime.device)
        return ModelInput(
            batch.inputs, model.grid_size if isinstance(model, PixelAligned) else None
        )

    def create_queries(self, pipeline: Pipeline) -> Iterator[Query]:
        for index, item in enumerate(self.objects):
            if not pipeline.supports_object(item.asset):
                continue
            rng = np.random.default_rng([self.seed, int(item.asset.identity[:8], 16)])
            context = TransformContext(rng, self.context.sources, self.context.model.rig)
            for mesh, views in _render_meshes(item, pipeline.mesh_transforms):
                object_transform = np.eye(4)
                for transform in pipeline.input_transforms:
                    current = replace(item, views=views)
                    object_transform = (
                        transform.compute_object_transform(current) @ object_transform
                    )
                    views = transform.transform_views(current, context)
                yield Query(
                    object_index=index, views=views, object_transform=object_transform, mesh=mesh
                )

    def _generate_responses(self, pipeline: Pipeline) -> Iterator[tuple[Query, Gaussians]]:
        runtime = self.context.runtime
        predictor = ModelPredictor(self.context.model, runtime)
        for queries in batched(self.create_queries(pipeline), runtime.micro_batch_size):  # noqa: B911
            gaussians = predictor.generate([query.views for query in queries])
            yield from ((query, select_object(gaussians, i)) for i, query in enumerate(queries))

    def _map_back(self, gaussians: Gaussians, query: Query) -> Gaussians:
        """Map from the model's frame for the query's views to that for the object's views."""
        world_to_query, world_to_object = (
            self.context.model.rig.create_input_poses()[0]
            @ np.linalg.inv(views.camera_to_world[0].astype(np.float64))
            for views in (query.views, self.objects[query.object_index].views)
        )
        query_to_world = np.linalg.inv(world_to_query @ query.object_transform)
        if (mesh := query.mesh) is None:
            if np.allclose(matrix := world_to_object @ query_to_world, np.eye(4), atol=1e-6):
                return gaussians
            return deform_gaussians(gaussians, create_affine_map(matrix))
        to_world, to_object = map(create_affine_map, (query_to_world, world_to_object))
        opacity = gaussians.opacity * mesh.is_retained(to_world(gaussians.position))
        return deform_gaussians(
            replace(gaussians, opacity=opacity),
            lambda points: to_object(mesh.map_back(to_world(points))),
        )


def _render_meshes(
    item: InputObject, transforms: Sequence[MeshTransform]
) -> Iterator[tuple[TransformedMesh | None, Views]]:
    if not transforms:
        yield None, item.views
        return
    assert isinstance(item.asset, MeshAsset)
    poses, framing = item.views.camera_to_world, item.dataset.framing
    for mesh in apply_mesh_transforms(item.dataset.read_scene(item.asset), transforms, framing):
        yield mesh, Views(render_scene(mesh.scene, poses, framing)[0], poses)


@dataclass(frozen=True, kw_only=True)
class PipelineAttack(Attack):
    pipeline: Pipeline
    tier: Tier = "black-box"

    def find_unsupported_reason(self, context: AttackContext) -> str | None:
        is_supported = all(map(self.pipeline.supports_object, context.targets.assets))
        return None if is_supported else MISSING_MESH_REASON

    def start(self, context: AttackContext, steps: int, seed: int) -> AttackSession:
        def predict(objects: Sequence[InputObject]) -> Gaussians:
            results = PipelineRunner(context, objects, seed).run_pipeline(self.pipeline)
            if len(results) < len(objects):  # `context.targets` may be other objects than these.
                raise InputError(MISSING_MESH_REASON)
            return stack_objects(list(results.values()))

        return AttackSession(predict)
