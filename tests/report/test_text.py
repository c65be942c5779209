from hypothesis import given
from hypothesis import strategies as st

from occam.report.text import shortened, shortened_apart


@given(st.text(), st.integers(8, 40))
def test_a_shortened_name_fits(name, most):
    assert len(shortened(name, most)) <= most + 1


def test_names_that_differ_only_in_the_middle_stay_apart():
    names = [f"How much do you agree with item {at} of the list above?" for at in (7, 8, 12)]
    assert shortened_apart([*names, "age"], 24) == [
        "…th item 7 of the …",
        "…th item 8 of the …",
        "…th item 12 of the …",
        "age",
    ]
