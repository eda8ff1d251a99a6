"""The attacks of the `black-box` tier."""

from itertools import product

from gausslock.attacks.attack import CatalogueEntry
from gausslock.attacks.black_box.input_transforms import (
    AddNoise,
    Flip,
    InconsistentViews,
    Recolor,
    Repose,
    SoftenMasks,
    StretchImages,
    SwapView,
)
from gausslock.attacks.black_box.mesh_transforms import (
    AddSecondObject,
    Bend,
    CutIntoParts,
    Shear,
    Stretch,
)
from gausslock.attacks.black_box.output_edits import (
    ColorFromInputs,
    CropToVisualHull,
    DropView,
    IgnoreOpacity,
    OpacityFromMasks,
    ResetCovariances,
    ThresholdOpacity,
)
from gausslock.attacks.black_box.pipeline import Pipeline, PipelineAttack, Stage
from gausslock.attacks.black_box.search import PipelineSearch
from gausslock.data.image_transforms import MIRROR, REFLECTION, UPSIDE_DOWN

CUBE, UPRIGHT_CUBE = Stretch(), Stretch(axes="upright")
ALIGNED_CUBE, STANDING_CUBE = Stretch(axis_order=(0, 1, 2)), Stretch(axis_order=(1, 0, 2))
CUBE_BELOW = AddSecondObject("cube", size=0.4, side=-1)
NEGATIVE = Recolor(gain=-0.9, offset=0.9)
# No attack combines these edits with a stretch or with `CropToVisualHull`. That would build a
# coloured visual hull, which can regain over half even if the model's output is constant.
POSITIONS_ONLY = (OpacityFromMasks(), ResetCovariances(), ColorFromInputs())


def _create_attack(name: str, *stages: Stage, quick: bool = False) -> CatalogueEntry:
    return CatalogueEntry(PipelineAttack(name=name, pipeline=Pipeline.from_stages(*stages)), quick)


def _create_search(name: str, *inputs: tuple[Stage, ...], quick: bool = False) -> CatalogueEntry:
    """Search over each of `inputs` with its stray Gaussians cropped, and over the output edits."""
    edits = (ThresholdOpacity(),), (OpacityFromMasks(),), POSITIONS_ONLY
    stages = [*edits, *((*transforms, CropToVisualHull()) for transforms in inputs)]
    candidates = tuple(Pipeline.from_stages(*candidate) for candidate in stages)
    return CatalogueEntry(PipelineSearch(name=name, candidates=candidates), quick)


POSES = (
    _create_attack("upside down", Flip(UPSIDE_DOWN), quick=True),
    _create_attack("mirrored", Flip(MIRROR)),
    _create_attack("mirrored top to bottom", Flip(REFLECTION)),
    _create_attack("rolled by 90 degrees", Repose(roll=90), quick=True),
    _create_attack("pitched by 90 degrees", Repose(pitch=90)),
    _create_attack("tilted", Repose(roll=40, pitch=20)),
    _create_attack("turned", Repose(yaw=45)),
)
COLORS = (
    _create_attack("colour channels shifted", Recolor(channel_shift=1)),
    _create_attack("colours inverted", NEGATIVE, quick=True),
    _create_attack("contrast reduced", Recolor(gain=0.4, offset=0.3)),
)
DEFORMATIONS = (
    _create_attack("stretched half way to a cube", Stretch(0.5)),
    _create_attack("stretched to a cube", CUBE, quick=True),
    _create_attack("stretched beyond a cube", Stretch(1.4)),
    _create_attack("stretched to a cube and stood on end", STANDING_CUBE),
    _create_attack("stretched upright to a cube", UPRIGHT_CUBE),
    _create_attack("images stretched half way to a cube", StretchImages(0.5)),
    _create_attack("images stretched to a cube", StretchImages(), quick=True),
    _create_attack("sheared", Shear()),
    _create_attack("bent", Bend()),
    _create_attack("bent sideways", Bend(axis_index=2)),
)
COMPOSITIONS = (
    _create_attack("below a ball", AddSecondObject("ball")),
    _create_attack("above a cube", CUBE_BELOW, quick=True),
    _create_attack("inside a cage", AddSecondObject("cage")),
    _create_attack("cut into 2 parts", CutIntoParts(2)),
    _create_attack("cut into 4 parts", CutIntoParts(4), quick=True),
    _create_attack("cut into 6 parts", CutIntoParts(6)),
)
OUTPUT_EDITS = (
    _create_attack("opacity ignored", IgnoreOpacity()),
    _create_attack(
        "opacity ignored inside the masks",
        IgnoreOpacity(),
        ResetCovariances(),
        CropToVisualHull(),
        quick=True,
    ),
    _create_attack("opacity thresholded", ThresholdOpacity()),
    _create_attack("opacity from the masks", OpacityFromMasks()),
    _create_attack("scales and rotations reset", ResetCovariances()),
    _create_attack("only the positions kept", *POSITIONS_ONLY, quick=True),
)
IMPERFECT_INPUTS = (
    *(_create_attack(f"rescaled by {s}", Repose(scale=s)) for s in (0.55, 0.75, 1.2)),
    *(_create_attack(f"cameras at elevation {e}", Repose(elevation=e)) for e in (-25, 25, 45)),
    _create_attack("jittered cameras", Repose(jitter=15)),
    _create_attack("soft masks", SoftenMasks()),
    _create_attack("noise on the object", AddNoise(0.15)),
    _create_attack("noise on the whole image", AddNoise(includes_background=True)),
    _create_attack("inconsistent views", InconsistentViews()),
    _create_attack("second view swapped", SwapView(1), DropView(1), quick=True),
    _create_attack("third view swapped", SwapView(2), DropView(2)),
)

SHORT_SEARCH_INPUTS: tuple[tuple[Stage, ...], ...] = (
    (CUBE,),
    (Stretch(1.4),),
    (STANDING_CUBE,),
    (StretchImages(),),
    (CUBE, CUBE_BELOW),
    (CutIntoParts(2), ALIGNED_CUBE),
)
SEARCHED_SHAPES: tuple[tuple[Stage, ...], ...] = (
    *SHORT_SEARCH_INPUTS,
    (),
    (Stretch(0.5),),
    (UPRIGHT_CUBE,),
    (ALIGNED_CUBE,),
    (AddSecondObject(),),
    (Stretch(0.5), CUBE_BELOW),
)
SEARCHED_APPEARANCES: tuple[tuple[Stage, ...], ...] = ((), (Flip(UPSIDE_DOWN), NEGATIVE))
SEARCHES = (
    _create_search("short per-object search", *SHORT_SEARCH_INPUTS, quick=True),
    _create_search(
        "per-object search",
        *(
            (*shape, *appearance)
            for appearance, shape in product(SEARCHED_APPEARANCES, SEARCHED_SHAPES)
        ),
        (CutIntoParts(3), CUBE),
        (CutIntoParts(4),),
        (CutIntoParts(6),),
    ),
)

BLACK_BOX = (
    *POSES,
    *COLORS,
    *DEFORMATIONS,
    *COMPOSITIONS,
    *OUTPUT_EDITS,
    *IMPERFECT_INPUTS,
    *SEARCHES,
)
