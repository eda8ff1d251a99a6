"""Resource limits for one object. Each limit is checked before the work it bounds."""

from gausslock.errors import InputError

MAX_TRIANGLES = 10_000_000
MAX_FILE_BYTES = 2**31
MAX_ZIP_BYTES = 2**30
# As much as 128 textures of 4096 x 4096.
MAX_TOTAL_TEXELS = 2**31
MAX_CONVERSION_SECONDS = 300


def check_triangle_count(count: int) -> None:
    if count > MAX_TRIANGLES:
        raise InputError(
            f"it has {count:,} triangles, over the limit of {MAX_TRIANGLES:,}. Decimate it."
        )
