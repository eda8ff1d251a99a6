"""Select objects by their category labels and by the words of their names."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Protocol

from gausslock.errors import InputError
from gausslock.progress import print_notice
from gausslock.types.data_options import Selection

MAX_LISTED_NAMES = 12
NEAREST_LABEL_COUNT = 5
# A word that precedes one of these is a modifier: `dish_towel` does not match `dish`.
ACCESSORY_NOUNS = frozenset({
    "bowl", "brush", "cloth", "container", "cutter", "drainer", "drying", "holder", "horn", "lace",
    "mat", "plate", "polish", "pot", "rack", "saucer", "soap", "stand", "towel", "tree", "washer",
})  # fmt: skip


class Labelled(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def labels(self) -> tuple[str, ...]: ...


def select_items[Item: Labelled](
    items: Sequence[Item], selection: Selection, dataset_name: str
) -> list[Item]:
    """Check and apply a selection that concerns only this data set."""
    check_selection({dataset_name: items}, selection)
    return apply_selection(items, selection, dataset_name)


def check_selection(datasets: Mapping[str, Sequence[Labelled]], selection: Selection) -> None:
    check_inclusions(datasets, selection)
    check_exclusions(datasets, selection.exclude, "--exclude")


def check_inclusions(datasets: Mapping[str, Sequence[Labelled]], selection: Selection) -> None:
    """Raise `InputError` if a category or included phrase matches nothing in any data set."""
    for option, phrases in ("--category", selection.category), ("--include", selection.include):
        for phrase in phrases:
            if not any(match_inclusion(items, phrase, selection) for items in datasets.values()):
                raise _create_no_match_error(option, phrase, datasets)


def check_exclusions(
    datasets: Mapping[str, Sequence[Labelled]], phrases: Iterable[str], option: str
) -> None:
    """Raise `InputError` if a phrase matches nothing in any data set."""
    for phrase in phrases:
        if not any(is_excluded(item, phrase) for items in datasets.values() for item in items):
            raise _create_no_match_error(option, phrase, datasets)


def match_inclusion(items: Sequence[Labelled], phrase: str, selection: Selection) -> set[int]:
    """Return the indices of the items that one category or included phrase selects."""
    indices = {index for index, item in enumerate(items) if has_label(item.labels, phrase)}
    # GSO labels its shoes but not its bowls, so a category that is no label is matched in names.
    if phrase in selection.include or not indices:
        indices |= {
            index
            for index, item in enumerate(items)
            if set(_find_next_words(item.name, phrase)) - ACCESSORY_NOUNS
        }
    return indices


def apply_selection[Item: Labelled](
    items: Sequence[Item], selection: Selection, dataset_name: str
) -> list[Item]:
    """Return the selected items and report them. Raises `InputError` if there are none."""
    if selection == Selection():
        return list(items)
    phrases = (*selection.category, *selection.include)
    included = set() if phrases else set(range(len(items)))
    included = included.union(*(match_inclusion(items, phrase, selection) for phrase in phrases))
    excluded = {i for i in included if any(is_excluded(items[i], p) for p in selection.exclude)}
    selected = [items[index] for index in sorted(included - excluded)]
    label_counts = Counter(label for item in items for label in item.labels)
    details = {
        "No such label, so sought in names": [
            category for category in selection.category if not has_label(label_counts, category)
        ],
        "Excluded": [items[index].name for index in sorted(excluded)],
        "Similar names, not taken": [
            item.name
            for index, item in enumerate(items)
            if index not in included and _contains_any(item.name, phrases)
        ],
        "Similar labels, not taken": [
            label
            for label in label_counts
            if _contains_any(label, phrases) and not has_label(phrases, label)
        ],
    }
    report = "".join(f"\n  {key}: {format_names(names)}" for key, names in details.items() if names)
    if not selected:
        labels = format_names([f"{label} ({count})" for label, count in label_counts.most_common()])
        raise InputError(
            f"None of the {len(items)} objects in {dataset_name} is selected. Change the category, "
            f"or the words to include and exclude.{report}\n  Labels found: {labels or 'none'}"
        )
    names = format_names([item.name for item in selected])
    print_notice(
        f"{dataset_name}: selected {len(selected)} of {len(items)} objects: {names}{report}"
    )
    return selected


@lru_cache(maxsize=4096)
def tokenize(text: str) -> tuple[str, ...]:
    """Return lower-case singular words without accents: `RedShoes_02` is red, shoe, 02."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).casefold()
    return tuple(
        re.sub(r"(?<=sh|ch|ss)es$|(?<=x)es$|(?<=\w[^s])s$", "", word)
        for word in re.findall(r"[^\W\d_]+|\d+", spaced)
    )


def tokenize_label(label: str) -> tuple[str, ...]:
    """Tokenize a label without its LVIS qualifier: `crab_(animal)` is crab."""
    return tokenize(label.partition("(")[0])


def has_label(labels: Iterable[str], category: str) -> bool:
    """Only whole labels match: `toy_plant` does not match `plant`."""
    return any(tokenize(category) in (tokenize(label), tokenize_label(label)) for label in labels)


def format_names(names: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` names, and count the others."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {omitted_count} more" * (omitted_count > 0)


def is_excluded(item: Labelled, phrase: str) -> bool:
    return has_label(item.labels, phrase) or _contains_any(item.name, [phrase])


def _contains_any(text: str, phrases: Iterable[str]) -> bool:
    return any(_find_next_words(text, phrase) for phrase in phrases)


def _find_next_words(name: str, phrase: str) -> list[str]:
    """Return the word, or "", that follows each whole-word occurrence of `phrase` in `name`."""
    words, phrase_words = (*tokenize(name), ""), tokenize(phrase)
    count = len(phrase_words)
    starts = range(len(words) - count)
    return [words[i + count] for i in starts if words[i : i + count] == phrase_words]


def _create_no_match_error(
    option: str, phrase: str, datasets: Mapping[str, Sequence[Labelled]]
) -> InputError:
    items = [item for dataset in datasets.values() for item in dataset]
    label_counts = Counter(label for item in items for label in item.labels)

    def compute_similarity(label: str) -> float:
        return difflib.SequenceMatcher(None, phrase.casefold(), label.casefold()).ratio()

    nearest = sorted(label_counts, key=compute_similarity, reverse=True)[:NEAREST_LABEL_COUNT]
    labels = ", ".join(f"{label} ({label_counts[label]})" for label in nearest)
    names = format_names([item.name for item in items if _contains_any(item.name, [phrase])])
    return InputError(
        f"{option} '{phrase}' matches none of the {len(items)} objects in {', '.join(datasets)}. "
        f"Correct it or remove it.\n  Nearest labels: {labels or 'none'}"
        + f"\n  Similar names, not taken: {names}"
        * bool(names)
    )
