"""Reading corpora."""

from probing.corpus.sentences import Corpus, Sentence, Word
from probing.corpus.sources import load_corpus

__all__ = ["Corpus", "Sentence", "Word", "load_corpus"]
