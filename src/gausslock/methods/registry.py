"""The lock methods that `--method` can name."""

from gausslock.methods.hardened.config import HardenedMethod
from gausslock.methods.method import LockMethod
from gausslock.methods.naive_unlearning.config import NaiveUnlearningMethod
from gausslock.methods.paper.config import PaperMethod

METHODS: dict[str, LockMethod] = {
    method.name: method for method in (HardenedMethod(), PaperMethod(), NaiveUnlearningMethod())
}
