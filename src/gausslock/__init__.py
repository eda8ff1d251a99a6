"""Lock 3D Gaussian generators against fine-tuning, and audit the lock.

`__init__.pyi` lists the public names. Each is imported on first use, so that `gausslock --help`
does not wait for PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
