"""Tier verdicts and the overall verdict, on synthetic runs."""

from dataclasses import replace

import pytest

from gausslock import SUITES, FineTuning, ModelAttack, Suite
from gausslock.attacks.attack import TIERS
from gausslock.auditing.result import AttackCost, Point, Run, TierResult
from gausslock.auditing.tiers import add_cumulative_results, decide_tier_verdict, find_limitation
from gausslock.auditing.verdict import decide_verdict, list_notes
from gausslock.experiments.comparison import Comparison

SUITE = Suite(
    name="test",
    budget=100,
    attacks=(
        ModelAttack(name="fixed", tier="tuned", training=FineTuning()),
        ModelAttack(name="swept", tier="tuned", training=FineTuning(), sweep_multiplier=1),
    ),
)


def create_run(name, steps=100, regained=0.1, tier="tuned", **fields):
    point = Point(
        step=steps, psnr=0, regained=regained, object_psnr=[], picking_regained=0, opacity_logit=0
    )
    return Run(
        name=name,
        label=name,
        tier=tier,
        settings={},
        seed=0,
        curve=[point],
        steps_run=steps,
        **fields,
    )


FIXED, SWEPT = create_run("fixed"), create_run("swept")
DIVERGED = create_run("swept", 0, flags=["diverged"])


@pytest.mark.parametrize(
    ("runs", "verdict", "limitation"),
    [
        ([FIXED, SWEPT, DIVERGED], "holds", None),
        ([FIXED, DIVERGED], "inconclusive", "every run of swept diverged"),
        ([FIXED], "inconclusive", "swept was not run"),
        ([FIXED, create_run("swept", 99)], "inconclusive", "ran for 99 steps"),
        ([create_run("fixed", 10), SWEPT], "inconclusive", "ran for 10 steps"),
        ([FIXED, SWEPT, replace(SWEPT, curve=[], cause="no part")], "inconclusive", "no part"),
        ([FIXED, create_run("swept", 10, 0.5)], "weakened", "ran for 10 steps"),
        ([FIXED, create_run("swept", recovery_step=5)], "broken", None),
    ],
)
def test_tier_holds_only_if_its_attacks_ran_for_the_default_budget(runs, verdict, limitation):
    actual = find_limitation("tuned", runs, SUITE.with_budget(7))
    assert decide_tier_verdict(runs, actual) == verdict
    assert limitation in actual if limitation else actual is None


def create_comparison(role, original=20, locked=20):
    return Comparison(
        role=role,
        name=role,
        objects=9,
        blank_psnr=10,
        original_psnr=original,
        locked_psnr=locked,
        worst=[],
    )


LOCKED = create_comparison("target", locked=10)
HOLDS = TierResult(verdict="holds", budget_steps=1600, best_regained=0.49)
WEAKENED = replace(HOLDS, verdict="weakened", best_regained=0.6, best_attack="stretch")
BROKEN = replace(HOLDS, verdict="broken", recovery_step=0, best_regained=0.95, best_attack="clip")
UNPROVEN = replace(HOLDS, verdict="inconclusive", limitation="it crashed")


@pytest.mark.parametrize(
    ("sets", "shortage", "tiers", "verdict", "text"),
    [
        (
            [create_comparison("target", 12.9, 10)],
            None,
            {"informed": BROKEN},
            "inconclusive",
            "12.9",
        ),
        ([LOCKED], "two objects", {"informed": BROKEN}, "inconclusive", "two objects"),
        (
            [
                LOCKED,
                create_comparison("target", locked=15.1),
                create_comparison("source", locked=10),
            ],
            None,
            {"informed": BROKEN},
            "not-locked",
            "51%",
        ),
        (
            [LOCKED, create_comparison("keep", locked=16.9)],
            None,
            {"informed": BROKEN},
            "damaged",
            "3.1",
        ),
        (
            [LOCKED],
            None,
            {"paper": UNPROVEN, "tuned": BROKEN, "informed": BROKEN},
            "broken",
            "succeeds is tuned",
        ),
        (
            [LOCKED],
            None,
            {"black-box": WEAKENED, "informed": BROKEN},
            "broken",
            "succeeds is black-box",
        ),
        ([LOCKED], None, {"paper": UNPROVEN, "tuned": WEAKENED}, "weakened", "regains 60%"),
        ([LOCKED], None, {"tuned": UNPROVEN}, "inconclusive", "tuned, because it crashed"),
        ([LOCKED], None, {}, "holds", "standard suite"),
    ],
)
def test_verdict_is_the_first_that_applies(sets, shortage, tiers, verdict, text):
    actual, sentence = decide_verdict(
        sets, shortage, dict.fromkeys(TIERS, HOLDS) | tiers, SUITES["standard"]
    )
    assert (actual, text in sentence) == (verdict, True)


def test_cumulative_result_includes_weaker_tiers():
    runs = [create_run("stretch", 0, 0.8, "black-box"), create_run("LoRA", 100, 0.1, "paper")]
    tiers = {
        run.tier: replace(HOLDS, best_run=index, best_regained=run.best_regained)
        for index, run in enumerate(runs)
    }
    paper = add_cumulative_results(tiers, runs)["paper"]
    assert (paper.best_regained, paper.cumulative.best_regained) == (0.1, 0.8)
    assert (paper.cumulative.tier, paper.cumulative.best_attack) == ("black-box", "stretch")


@pytest.mark.parametrize(("control", "has_note"), [(0.55, True), (0.3, False)])
def test_attack_no_better_than_random_weights_is_noted(control, has_note):
    cost = AttackCost(
        steps=200,
        seconds=1,
        search_steps=900,
        search_seconds=9,
        random_weights_regained=control,
        random_weights_steps=None,
        random_weights_seconds=None,
    )
    notes = list_notes(SUITE, {"tuned": replace(HOLDS, cost=cost)}, [])
    assert any("has not used the locked model" in note for note in notes) == has_note


def test_run_that_collapses_after_recovery_lasts_until_that_recovery():
    curve = [
        create_run("a", step, regained).curve[0] for step, regained in ((0, 0), (5, 0.95), (10, 0))
    ]
    run = replace(FIXED, curve=curve, recovery_step=5)
    assert (run.best_regained, run.lasts_steps) == (0.95, 0)
