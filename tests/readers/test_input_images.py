import numpy as np
import pytest
from PIL import ExifTags, Image

from gausslock import InputError
from gausslock.readers.input_images import read_input_images

COLORS = [(200, 0, 0), (0, 200, 0), (0, 0, 200), (245, 200, 0)]


def create_view(index, background=255):
    image = np.full((32, 32, 3), background, np.uint8)
    image[6:20, 10:24] = COLORS[index]
    return image


def read_over_white(tmp_path, images, view_count=4, **save_options):
    paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path, **save_options)
    rgba = read_input_images(paths, view_count, 32)
    return np.where(rgba[..., 3:] > 0, rgba[..., :3], 255)


WHITE_VIEWS = np.stack([create_view(index) for index in range(4)])


def test_noisy_grey_background_is_masked(tmp_path):
    noise = np.random.default_rng(0).integers(122, 135, (32, 32, 3))
    images = [create_view(index, noise) for index in range(4)]
    np.testing.assert_array_equal(read_over_white(tmp_path, images), WHITE_VIEWS)


def test_highlights_on_white_background_are_kept(tmp_path):
    image = create_view(0)
    image[8:12, 12:16] = 245
    np.testing.assert_array_equal(read_over_white(tmp_path, [image], 1)[0], image)


def test_cluttered_background_is_rejected(tmp_path):
    image = create_view(0, np.random.default_rng(0).integers(0, 256, (32, 32, 3)))
    with pytest.raises(InputError, match=r"0\.png has neither transparency nor a plain"):
        read_over_white(tmp_path, [image], 1)


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    images = [np.rot90(view) for view in WHITE_VIEWS]
    np.testing.assert_array_equal(read_over_white(tmp_path, images, exif=exif), WHITE_VIEWS)


@pytest.mark.parametrize("row_count", [1, 2, 4])
def test_grid_is_split_in_row_major_order(tmp_path, row_count):
    views = np.stack([create_view(index, 100 + 20 * index) for index in range(4)])
    grid = np.vstack([np.hstack(row) for row in np.split(views, row_count)])
    np.testing.assert_array_equal(read_over_white(tmp_path, [grid]), WHITE_VIEWS)


@pytest.mark.parametrize("image", [create_view(0), create_view(0)[:1, :1], create_view(0)[:4]])
def test_single_view_is_not_split_as_grid(tmp_path, image):
    with pytest.raises(InputError, match="not a 2 x 2 or 1 x 4 grid"):
        read_over_white(tmp_path, [image])
