"""Open a USD stage on a private copy of its layers, so that it can compose nothing else."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gausslock.errors import InputError
from gausslock.readers.extras import import_extra
from gausslock.readers.meshes.source import MeshSource, hash_bytes


@dataclass(frozen=True)
class CopiedStage:
    stage: Any
    source: MeshSource
    directory: Path
    """Mirrors the root of `source`."""
    layer_hashes: list[str]

    def read_asset(self, attribute: Any) -> bytes:
        """The file that an asset-valued attribute names, in a package or beside its layer."""
        from pxr import Ar, Usd

        asset = attribute.Get(Usd.TimeCode.EarliestTime())
        if Ar.IsPackageRelativePath(resolved := asset.resolvedPath) and self.contains(resolved):
            file = Ar.GetResolver().OpenAsset(Ar.ResolvedPath(resolved))
            return bytes(file.GetBuffer())
        layer = attribute.GetPropertyStack(Usd.TimeCode.EarliestTime())[0].layer
        copy = Path(Ar.SplitPackageRelativePathOuter(layer.realPath)[0])
        files = self.source.files
        parent = files.root / copy.parent.relative_to(self.directory)
        return files.read_bytes(files.require_reference(asset.path, parent))

    def contains(self, path: str) -> bool:
        return Path(os.path.normpath(path)).is_relative_to(self.directory)


@contextmanager
def open_stage(source: MeshSource) -> Iterator[CopiedStage]:
    usd = import_extra("pxr.Usd", "usd", "reading USD files")
    from pxr import Tf

    with tempfile.TemporaryDirectory(prefix="gausslock-") as name:
        directory = Path(name).resolve()
        try:
            layer_hashes = _copy_layers(source, directory)
            stage = usd.Stage.Open(str(directory / source.path.relative_to(source.files.root)))
        except Tf.ErrorException as error:
            cause = error.args[0].commentary.strip().replace(str(directory), "")
            raise InputError(f"it is not a valid USD file ({cause}). Export it again.") from error
        copied = CopiedStage(stage, source, directory, layer_hashes)
        # The layers inside a package are not among those that `_copy_layers` checks.
        for layer in stage.GetUsedLayers():
            if not (layer.anonymous or copied.contains(layer.realPath)):
                raise InputError(f"it references {layer.realPath}, which is outside its package.")
        if errors := stage.GetCompositionErrors():
            cause = str(errors[0]).replace(str(directory), "").strip()
            raise InputError(f"its layers cannot be composed ({cause}). Export it flattened.")
        yield copied


def _copy_layers(source: MeshSource, directory: Path) -> list[str]:
    """Copy the root layer and every layer that it composes. Returns the hashes of the files."""
    from pxr import Ar, Sdf

    files, hashes, pending = source.files, {}, [source.path]
    while pending:
        if (path := pending.pop()) in hashes:
            continue
        data, copy = files.read_bytes(path), directory / path.relative_to(files.root)
        hashes[path] = hash_bytes(data)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data)
        if path.suffix.lower() == ".usdz":
            continue
        if not (layer := Sdf.Layer.OpenAsAnonymous(str(copy))):
            raise InputError(f"{path.name} is not a valid USD layer. Export it again.")
        for reference in filter(None, layer.GetCompositionAssetDependencies()):
            name = Ar.SplitPackageRelativePathOuter(reference)[0]
            dependency = Path(os.path.normpath(path.parent / name))
            is_inside = dependency.is_relative_to(files.root) and files.is_file(dependency)
            if os.path.isabs(name) or not is_inside:
                raise InputError(
                    f"it needs the layer '{reference}', which is missing, absolute or outside "
                    f"{files.root}. Give a directory that holds both, or export it flattened."
                )
            pending.append(dependency)
    return sorted(hashes.values())
