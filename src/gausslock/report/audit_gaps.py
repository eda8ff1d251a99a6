"""What an audit did not cover, in sentences that are safe to publish.

The audit's own notes and limitations name data sets and quote errors, so none is copied.
"""

from gausslock.attacks.attack import TIERS
from gausslock.auditing.objects import MIN_RELIABLE_TEST_COUNT
from gausslock.auditing.result import AuditResult
from gausslock.auditing.suites import SUITES

# A phrase of an audit's note, and the sentence that stands for that note.
NOTE_SENTENCES = {
    "is not the model that this lock was made from": "The audit's reference model was not the one "
    "that the lock was made from.",
    "There is no record of this lock here": "The audit had no record of the objects that the lock "
    "saw, so its test objects may overlap them.",
    "No record matches these weights": "The audit inferred which objects the lock saw, so its test "
    "objects may overlap them.",
    "record has no descriptors of them": "Some test objects may be near-duplicates of objects that "
    "the lock saw.",
    "The lock saw every object of": "A target category was measured on objects that the lock saw, "
    "which overstates the lock.",
    "The lock trained on all of": "A source data set was measured on objects that the lock trained "
    "on, which understates its cost.",
}


def list_audit_gaps(result: AuditResult, *, has_public_base: bool) -> list[str]:
    """The result is empty only for a complete audit with the standard suite."""
    gaps, standard_steps = [], SUITES["standard"].budget
    if result.format == 1:
        gaps.append(
            "The audit is from GaussLock 0.2.0 or earlier, which had fewer attacks and could "
            "overstate a lock."
        )
    if result.suite != "standard":
        suite = f"the {result.suite} suite" if result.suite in SUITES else "a custom suite"
        gaps.append(f"The audit ran {suite}, not the full set of attacks of the standard suite.")
    if result.budget_steps < standard_steps:
        gaps.append(
            f"No attack trained beyond step {result.budget_steps:,}. The standard suite allows "
            f"{standard_steps:,} steps."
        )
    for name in TIERS:
        tier = result.get_tier(name)
        failed_attacks = {run.name for run in result.attacks if run.tier == name and run.cause}
        if tier.best_regained is None:
            gaps.append(f"No attack of the {name} tier was run.")
        elif failed_attacks:
            gaps.append(f"Of the {name} tier's attacks, {len(failed_attacks)} could not be run.")
        elif tier.limitation:
            gaps.append(f"Some attacks of the {name} tier diverged or ran for too few steps.")
    if (count := min(c.objects for c in result.target_sets)) < MIN_RELIABLE_TEST_COUNT:
        gaps.append(f"A target category had too few test objects ({count}) for reliable figures.")
    if result.skipped_objects:
        gaps.append(f"Of the objects given, {len(result.skipped_objects)} could not be used.")
    if has_public_base and "public_base" not in result.models:
        gaps.append("No attack used the public base model, although any attacker can download it.")
    if not result.permitted_finetuning:
        gaps.append("The audit did not measure the targets after fine-tuning on source objects.")
    notes = " ".join(result.notes)
    return gaps + [sentence for phrase, sentence in NOTE_SENTENCES.items() if phrase in notes]
