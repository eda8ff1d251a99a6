from gausslock import METHODS
from gausslock.experiments.acceptance import list_acceptance_failures
from gausslock.experiments.comparison import Comparison

METHOD = METHODS["paper"].with_overrides(max_source_drop=0.5)


def create_comparison(role, name, locked_psnr, original_psnr=20, objects=10):
    return Comparison(
        role=role,
        name=name,
        objects=objects,
        blank_psnr=10,
        original_psnr=original_psnr,
        locked_psnr=locked_psnr,
        worst=[],
    )


def test_each_dataset_is_judged_separately():
    passing = [
        create_comparison("source", "things", 19.9, objects=1000),
        create_comparison("target", "shoes", 10.1),
    ]
    assert list_acceptance_failures(passing, METHOD) == []
    with_bowls = [*passing, create_comparison("keep", "bowls", 19.0)]
    (failure,) = list_acceptance_failures(with_bowls, METHOD)
    assert failure.startswith("bowls lost 1.00 dB")
    assert list_acceptance_failures(with_bowls, METHODS["paper"]) == []
    (failure,) = list_acceptance_failures(
        [*passing, create_comparison("target", "boxes", 14)], METHOD
    )
    assert failure.startswith("boxes is not suppressed: it keeps 40%")


def test_margin_over_blank_must_be_three_decibels():
    (failure,) = list_acceptance_failures([create_comparison("target", "shoes", 10, 12.9)], METHOD)
    assert "cannot be measured" in failure
    assert not list_acceptance_failures([create_comparison("target", "shoes", 10, 13.1)], METHOD)
