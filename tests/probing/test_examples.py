"""Which words become examples, and what is said of the rest."""

import pytest

from occam import InputError
from occam.jobs.journal import Journal
from probing import RankSpec
from probing.corpus import load_corpus
from probing.words import study_words

CAT, DOGS = ("cat", "NOUN", "Number=Sing"), ("Dogs", "NOUN", "Number=Plur")
THE, SAT = ("the", "DET", "_"), ("sat", "VERB", "Tense=Past")


def study(data, name, **options):
    journal = Journal()
    spec = RankSpec(model="unused", property=name, data=data, **options)
    found = study_words(load_corpus(spec.data), spec, journal)
    return found, {note.code: note.message for note in journal.notes}, journal.left_out


def class_counts(found):
    return found.examples[0].labels.summary().class_counts


def test_only_sentences_with_an_example_are_encoded_and_rows_match_labels(treebank):
    path = treebank([[THE, CAT, SAT], [THE, SAT], [DOGS]] * 25)
    found, _, _ = study(path, "NUMBER")
    assert {passage.text for passage in found.passages} == {"the cat sat", "Dogs"}
    found, _, _ = study(path, ["number", "pos", "upos"], max_examples=70, min_class_count=5)
    words = [each.text[start:end] for each in found.passages for start, end in each.spans]
    truth = {
        "Number": {"cat": "Sing", "Dogs": "Plur"},
        "upos": {"cat": "NOUN", "Dogs": "NOUN", "the": "DET", "sat": "VERB"},
    }
    assert [examples.property for examples in found.examples] == list(truth)
    for examples in found.examples:
        labels = [examples.labels.classes[code] for code in examples.labels.values]
        assert labels == [truth[examples.property][words[row]] for row in examples.rows]


def test_a_rare_class_is_left_out_aloud(treebank):
    path = treebank([[THE, CAT]] * 20 + [[SAT]] * 19)
    found, notes, left_out = study(path, "upos")
    assert class_counts(found) == {"DET": 20, "NOUN": 20}
    assert "VERB (19)" in notes["rare_classes"]
    assert [each.count for each in left_out] == [19]
    assert class_counts(study(path, "upos", min_class_count=19)[0])["VERB"] == 19


def test_a_class_that_is_rare_in_the_sample_gives_its_place_to_others(treebank):
    found, notes, _ = study(treebank([[THE, CAT]] * 200 + [[SAT]] * 25), "upos", max_examples=100)
    assert set(class_counts(found)) == {"DET", "NOUN"}
    assert sum(class_counts(found).values()) == 100
    assert "in the sample" in notes["rare_classes"]


def test_only_the_sample_seed_picks_the_sample():
    def sample(**seeds):
        return study("builtin:en-v1", "tense", max_examples=100, **seeds)[0].passages

    assert sample(seed=1) == sample(seed=2) != sample(sample_seed=1)


def test_train_is_the_default_split_and_a_class_only_in_test_is_named(treebank):
    treebank([[THE, CAT]] * 20)
    folder = treebank([[THE, SAT]] * 30, "xx-ud-test.conllu").parent
    found, notes, _ = study(folder, "upos")
    assert (found.split, class_counts(found)) == ("train", {"DET": 20, "NOUN": 20})
    assert "VERB (30)" in notes["unseen_classes"]
    assert class_counts(study(folder, "upos", split="all")[0])["DET"] == 50
    with pytest.raises(InputError, match="Did you mean 'test'"):
        study(folder, "upos", split="tset")


def test_several_values_make_a_class_of_their_own(treebank):
    path = treebank([[("a", "X", "Case=Acc,Dat"), ("b", "X", "Case=Acc")]] * 21)
    found, notes, _ = study(path, "case")
    assert class_counts(found) == {"Acc,Dat": 21, "Acc": 21}
    assert "21 words" in notes["multi_valued"]


def test_one_class_and_unknown_properties_are_errors(treebank):
    path = treebank([[CAT, SAT]] * 30)
    with pytest.raises(InputError, match="Tense has only one class"):
        study(path, "tense")
    with pytest.raises(InputError, match=r"Did you mean 'Tense'\? Available: upos, Number, Tense"):
        study(path, "tnese")


def test_forms_that_decide_the_label_are_pointed_out(treebank):
    nouns = [(f"{word}{k}", *rest) for word, *rest in (CAT, DOGS) for k in range(25)]
    path = treebank([nouns, [(form.upper(), *rest) for form, *rest in nouns]])
    assert "--one-per-type" in study(path, "number")[1]["form_decides"]
    found, notes, _ = study(path, "number", one_per_type=True)
    assert sorted(found.examples[0].forms) == list(range(50))
    assert "form_decides" not in notes
    assert "form_decides" not in study("builtin:en-v1", "tense")[1]


def test_a_common_class_alone_does_not_make_the_form_decisive(treebank):
    path = treebank([[CAT]] * 400 + [[("cat", "NOUN", "Number=Plur")]] * 20)
    assert "form_decides" not in study(path, "number")[1]
