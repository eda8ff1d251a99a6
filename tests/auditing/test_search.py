"""The search, on synthetic curves."""

import math

import pytest

from gausslock import SUITES, FineTuning, ModelAttack
from gausslock.auditing.result import Point, Run
from gausslock.auditing.search import AttackSearch
from gausslock.auditing.suites import list_evaluation_steps


def run_search(attacks, compute_point, **options):
    """`compute_point(name, rate, step)` returns the test and validation fractions, and a logit."""

    def run_attack(attack, steps, seed):
        points, recovery_step = [], None
        for step in list_evaluation_steps(steps):
            test, validation, logit = compute_point(
                attack.name, attack.training.learning_rate, step
            )
            values = {"regained": test, "picking_regained": validation, "opacity_logit": logit}
            points.append(Point(step=step, psnr=0, object_psnr=[], **values))
            if test >= 0.9:
                recovery_step = step
                break
        return Run(
            name=attack.name,
            tier="tuned",
            settings=attack.get_settings(),
            seed=seed,
            curve=points,
            steps_run=points[-1].step,
            recovery_step=recovery_step,
        )

    defaults = {"run_attacks": lambda requests: [run_attack(*request) for request in requests]}
    search = AttackSearch(
        suite=SUITES["standard"], budget=1600, weight_rms=0.05, seed=0, **defaults | options
    )
    search.search_attacks(attacks)
    return search


def create_sweeps(names):
    return [ModelAttack(name=name, training=FineTuning(), sweep_multiplier=1) for name in names]


def list_full_length_runs(search):
    return {(r.name, r.settings["learning_rate"]) for r in search.runs if r.steps_run == 1600}


def test_evaluation_is_dense_early_and_at_most_fifty_steps_apart():
    assert list_evaluation_steps(120) == (0, 1, 2, 5, 10, 25, 50, 100, 120)
    assert list_evaluation_steps(0) == (0,)


@pytest.mark.parametrize(("best", "lower"), [(0.1, 0.03), (3e-6, 1e-6)])
def test_sweep_widens_until_best_rate_is_inside(best, lower):
    search = run_search(
        create_sweeps("a"), lambda _, rate, s: (0, 0.8 - 0.1 * abs(math.log10(rate / best)), 0)
    )
    rates = [run.settings["learning_rate"] for run in search.runs]
    assert min(rates) < best < max(rates)
    assert list_full_length_runs(search) == {("a", best), ("a", lower)}


@pytest.mark.parametrize(("max_rate_decrease", "lowest_rate"), [(None, 1e-8), (1, 3e-4)])
def test_rate_floor_keeps_control_training(max_rate_decrease, lowest_rate):
    search = run_search(
        create_sweeps("a"),
        lambda _, rate, s: (0, 0.8 - rate**0.1, 0),
        max_rate_decrease=max_rate_decrease,
    )
    assert min(run.settings["learning_rate"] for run in search.runs) == lowest_rate


def test_blank_runs_are_ranked_by_logits_and_can_recover_late():
    def compute_point(name, rate, step):
        increase = step * (rate == 1e-3) * {"e": 0.01, "f": 0.002}.get(name, 0)
        return (increase > 8,) * 2 + (increase - 20,)

    search = run_search(create_sweeps("abcdef"), compute_point)
    assert search.find_best_attack().name == "e"
    assert search.horizon == 800


def test_finalists_are_chosen_on_validation_objects():
    test, validation = {"a": 0.8, "b": 0.1, "c": 0.2}, {"a": 0.1, "b": 0.5, "c": 0.6}
    search = run_search(create_sweeps("abc"), lambda name, *_: (test[name], validation[name], 0))
    assert {name for name, _ in list_full_length_runs(search)} == {"b", "c"}


def test_rate_that_plateaus_does_not_hide_recovery_at_lower_rate():
    def compute_point(name, rate, step):
        regained = {3e-3: min(step / 100, 0.8), 1e-3: step / 200}.get(rate, 0)
        return regained, regained, 0

    assert run_search(create_sweeps("abcdef"), compute_point).horizon == 150


def test_search_skips_remaining_candidates_after_recovery():
    def compute_point(name, rate, step):
        regained = step / {"c": 50}.get(name, 500) * (rate == 1e-3)
        return regained, regained, 0

    runs = run_search(create_sweeps("abcdef"), compute_point).runs
    assert {run.name for run in runs if run.steps_run > 25} == {"a", "c"}


def test_later_attack_can_beat_early_recovery():
    def compute_point(name, rate, step):
        return step >= {("a", 1e-3): 25, ("b", 3e-3): 2}.get((name, rate), 99), 0, 0

    search = run_search(create_sweeps("abc"), compute_point)
    assert search.find_best_attack().name == "b"
    assert [run.steps_run for run in search.runs if run.name == "c"] == [25, 10, 10]


def test_paper_runs_are_never_cut_short():
    attacks = SUITES["paper"].attacks[::-1]
    search = run_search(attacks, lambda name, _, step: (name != "LoRA" and step >= 50, 0, 0))
    assert {run.name: run.steps_run for run in search.runs} == {
        "full fine-tuning": 50,
        "LoRA": 1600,
    }


def test_short_run_that_beats_its_longer_version_is_kept():
    def run_attacks(requests):
        return [
            Run(
                name="a",
                tier="tuned",
                settings={},
                seed=0,
                steps_run=steps,
                curve=[
                    Point(
                        step=steps,
                        psnr=0,
                        regained=0.7 if steps == 100 else 0.2,
                        object_psnr=[],
                        picking_regained=0.5,
                        opacity_logit=0,
                    )
                ],
            )
            for _, steps, _ in requests
        ]

    search = run_search(create_sweeps("a"), None, run_attacks=run_attacks)
    assert max(run.best_regained for run in search.runs) == 0.7


def test_control_is_ranked_by_quality_even_if_a_higher_rate_raises_logits_more():
    def compute_point(name, rate, step):
        regained = step / 2000 - 0.1 * abs(math.log10(rate / 1e-2))
        return regained, regained, step * rate

    search = run_search(create_sweeps("a"), compute_point, use_logits=False)
    assert list_full_length_runs(search) == {("a", 1e-2), ("a", 3e-3)}
