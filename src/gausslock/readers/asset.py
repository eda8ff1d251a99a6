"""The interface of one object of a data set, whose views are created on demand."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from gausslock.errors import InputError
from gausslock.types.mesh import Mesh
from gausslock.types.views import Framing, Views


@dataclass(frozen=True, kw_only=True)
class Asset(ABC):
    """Small and picklable, so that ten thousand can be listed and sent to worker processes."""

    name: str
    """The display name. Unique within one DATA argument."""
    identity: str
    """SHA-256 of the object's data. It decides splits, and survives renaming and `prepare`."""
    content_hash: str
    """SHA-256 of everything that `create_views` reads. It names the cache entry."""
    warnings: tuple[str, ...] = ()
    """What was missing or left out, although the object is usable."""
    duplicate_group: str | None = None
    """The smallest identity among it and its near-duplicates, once those have been searched for."""

    @property
    def group_id(self) -> str:
        """Objects with the same value are always in the same split."""
        return self.duplicate_group or self.identity

    @abstractmethod
    def create_views(self, framing: Framing) -> Views:
        """Render or convert the views. Raises `InputError` if the object is unusable."""

    def check_unchanged(self, current: Asset) -> None:
        """Refuse views of files that no longer have the hash under which they would be cached."""
        if current.content_hash != self.content_hash:
            raise InputError("its files changed after they were listed. Run the command again.")


@dataclass(frozen=True, kw_only=True)
class MeshAsset(Asset):
    """An object that can be rendered from any camera."""

    @abstractmethod
    def load_mesh(self) -> Mesh: ...

    def create_views(self, framing: Framing) -> Views:
        from gausslock.render.meshes import render_mesh

        return render_mesh(self.load_mesh(), framing)
