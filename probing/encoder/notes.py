"""What the user is told about an alignment."""

from occam.result import Note
from probing.encoder.alignment import Tally

MANY = 0.05  # every corpus has a few odd characters and contractions; this share can move a result


def alignment_notes(tally: Tally, window: int) -> list[Note]:
    """`window` is the number of tokens that the model takes at once."""

    def share(count: int) -> str:
        return f"{count:,} of {tally.words:,} words"

    messages = {}
    if tally.dropped:
        messages["dropped_words"] = (
            f"its tokenizer drops {share(tally.dropped)}, as it may a zero-width space. "
            "The unknown token stands in for each, and no label has moved."
        )
    if tally.unknown > MANY * tally.words:
        messages["unknown_words"] = (
            f"its tokenizer reads {share(tally.unknown)} wholly or partly as the unknown token. "
            "A model made for this language may do better: try mbert or xlm-roberta-base."
        )
    if tally.shared > MANY * tally.words:
        messages["shared_pieces"] = (
            f"{share(tally.shared)} share a piece with a neighbour. Such a piece counts for both."
        )
    if tally.windowed:
        messages["long_sentences"] = (
            f"{share(tally.windowed)} lie in sentences longer than its {window:,} tokens. "
            "Each was read from the overlapping window that gives it most context."
        )
    if tally.cut:
        messages["long_words"] = (
            f"{share(tally.cut)} have more pieces than its {window:,} tokens hold. "
            "Each is the mean of the first pieces, as many as fit."
        )
    return [Note(code=code, message=message) for code, message in messages.items()]
