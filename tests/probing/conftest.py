import numpy as np
import pytest

import probing
from tests.tiny_models import build_tiny_model


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return str(build_tiny_model(tmp_path_factory.mktemp("models") / "bert", "bert", layers=4))


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "arrays.npz", **arrays)
        return str(tmp_path / "arrays.npz")

    return write


@pytest.fixture
def rank_arrays(npz):
    def rank(labels, arrays, **options):
        return probing.rank(representations=npz(labels=labels, **arrays), **options)

    return rank


@pytest.fixture
def treebank(tmp_path):
    """Writes sentences of (form, upos, feats) words."""

    def write(sentences, name="xx-ud-train.conllu"):
        lines = []
        for words in sentences:
            for index, (form, upos, feats) in enumerate(words, start=1):
                lines.append(f"{index}\t{form}\t_\t{upos}\t_\t{feats}\t{index - 1}\tdep\t_\t_")
            lines.append("")
        path = tmp_path / "treebank" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return path

    return write
