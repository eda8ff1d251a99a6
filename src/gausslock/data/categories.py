"""Partition targets by category, and find the source objects that are of a target's category."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from os.path import commonpath
from pathlib import Path

from gausslock.data.listing import Listing, ListingEntry
from gausslock.data.selection import has_label, match_inclusion, tokenize, tokenize_label
from gausslock.progress import print_notice
from gausslock.types.data_options import Selection

# A lock needs one object each for training, validation and the audit's reserve. A rarer label is
# typically the directory of one object.
MIN_CATEGORY_SIZE = 3
# A label of only these words, digits and single letters names a split, a shard, a file type or a
# collection.
GENERIC_WORDS = frozenset(tokenize(
    "all assets batch chunk data dataset dev eval fbx files glb gltf gso images img input items "
    "meshes misc models new obj objaverse objects old omni other output part ply prepared raw "
    "renders samples scans set shard source split stl subset target test testing train training "
    "usd val valid validation views ycb"
))  # fmt: skip
# With one of these, a label that ends in a category is its complement, as in `no_shoes`.
NEGATIONS = frozenset(tokenize("but except excluding minus no non not than without"))


def split_by_category(listing: Listing, selection: Selection) -> list[Listing]:
    """Return one listing for each category.

    The categories are those of `selection`, or else those that the objects' labels give.
    """
    entries = listing.entries
    if len(selection.category) == 1:
        categories = [selection.category[0]] * len(entries)
    elif selection.category or selection.include:
        categories = _merge_rare_categories(
            _match_categories(entries, selection), selection.category
        )
    else:
        categories = _merge_rare_categories(_infer_categories(entries))
    partitions = defaultdict(list)
    for category, entry in zip(categories, entries, strict=True):
        partitions[category].append(entry)
    if len(partitions) == 1:
        return [listing]
    counts = ", ".join(f"{key or 'other'} ({len(partitions[key])})" for key in sorted(partitions))
    print_notice(f"{listing.name}: each category is split and judged separately: {counts}")
    return [
        replace(
            listing,
            name=f"{listing.name} ({category or 'other'})",
            entries=tuple(partitions[category]),
            skipped=() if index else listing.skipped,
        )
        for index, category in enumerate(sorted(partitions))
    ]


def infer_target_labels(target: Listing, source: Listing, sources: Iterable[Listing]) -> set[str]:
    """Return the most specific labels that most of `target` carries, for comparison with `source`.

    A label is omitted if it names a collection: every object of `sources` carries it, or it is a
    directory that contains both `target` and `source`.
    """
    paths = [entry.path for entry in (*target.entries, *source.entries) if entry.path]
    has_one_root = len({path.anchor for path in paths}) == 1 and all(e.path for e in source.entries)
    ancestors = Path(commonpath(paths)).parts if has_one_root else ()
    source_entries = [entry for listing in sources for entry in listing.entries]
    min_count = min(len(target), MIN_CATEGORY_SIZE)
    labels = set()
    for entry_labels in _list_most_specific_labels(target.entries, min_count):
        label, count = Counter(entry_labels).most_common(1)[0]
        is_collection = label in ancestors or all(
            has_label(entry.labels, label) for entry in source_entries
        )
        if label and count > len(target) / 2 and not is_collection:
            labels.add(label)
    return labels


def has_same_or_narrower_label(labels: Iterable[str], categories: Collection[str]) -> bool:
    """A narrower label ends in the category: `running_shoe` does, and `shoe_rack` does not."""
    for label in labels:
        words = tokenize_label(label)
        for category in categories:
            head = tokenize(category)
            is_narrower = words[-len(head) :] == head and NEGATIONS.isdisjoint(words[: -len(head)])
            if is_narrower or has_label([label], category):
                return True
    return False


def _match_categories(entries: Sequence[ListingEntry], selection: Selection) -> list[str]:
    """Return each entry's phrase. A category precedes an included phrase, then a rarer one."""
    phrases = (*selection.category, *selection.include)
    matches = {phrase: match_inclusion(entries, phrase, selection) for phrase in phrases}
    ranked = sorted(
        matches, key=lambda key: (key not in selection.category, len(matches[key]), key)
    )
    return [next((p for p in ranked if index in matches[p]), "") for index in range(len(entries))]


def _infer_categories(entries: Sequence[ListingEntry]) -> list[str]:
    """Partition by directory if that separates the entries, and otherwise by metadata."""
    by_directory, by_metadata = _list_most_specific_labels(entries, MIN_CATEGORY_SIZE)
    # GSO labels only some objects of a category, so incomplete metadata would divide it.
    has_metadata = all(_partition_labels(entry)[1] for entry in entries)
    use_metadata = has_metadata and len(set(map(tokenize, by_directory))) == 1
    labels = by_metadata if use_metadata else by_directory
    spellings = {tokenize(label): label for label in sorted(labels)}
    return [spellings[tokenize(label)] for label in labels]


def _list_most_specific_labels(
    entries: Sequence[ListingEntry], min_count: int
) -> tuple[list[str], list[str]]:
    """Return each entry's last directory label and last metadata label, or "" where it has none.

    A label that fewer than `min_count` entries carry is ignored.
    """
    counts = Counter(words for entry in entries for words in set(map(tokenize, entry.labels)))

    def select_last(labels: list[str]) -> str:
        return next((label for label in labels[::-1] if counts[tokenize(label)] >= min_count), "")

    directories, metadata = zip(*map(_partition_labels, entries), strict=True)
    return list(map(select_last, directories)), list(map(select_last, metadata))


def _partition_labels(entry: ListingEntry) -> tuple[list[str], list[str]]:
    """Return the labels that are directories and the other labels, without the generic ones."""
    labels = [label for label in entry.labels if not _is_generic(label)]
    parts = entry.path.parts if entry.path else ()
    return [x for x in labels if x in parts], [x for x in labels if x not in parts]


def _is_generic(label: str) -> bool:
    return all(
        word.isdigit() or word in GENERIC_WORDS or (len(word) == 1 and word.isascii())
        for word in tokenize(label)
    )


def _merge_rare_categories(categories: list[str], requested: Collection[str] = ()) -> list[str]:
    """Assign the entries of a category that is too small to split, and was not requested by name,
    to the largest category."""
    counts = Counter(categories)
    largest = max(sorted(counts), key=counts.__getitem__)
    rare = {c for c in counts if counts[c] < MIN_CATEGORY_SIZE and c not in (largest, *requested)}
    if rare:
        print_notice(
            f"{sum(counts[c] for c in rare)} targets are in categories of under "
            f"{MIN_CATEGORY_SIZE} objects, so they are judged with {largest or 'the others'}."
        )
    return [largest if category in rare else category for category in categories]
