"""Which tokens are drafted, and when."""

import numpy as np
import pytest

from vlmchat.engine.decoding.drafting import Costs, Drafter
from vlmchat.engine.decoding.guesses import BREAK
from vlmchat.engine.decoding.outlines import Outlines

WORDS = Outlines(lambda token: b"word")  # so an outline foretells nothing
BYTES = Outlines(lambda token: bytes([token]))


def drafted(costs, prompt, reply, outlines=WORDS, earlier=""):
    """The passes and the drafted rows that this reply would take."""
    drafter, length, passes, rows = Drafter(earlier, np.array(prompt), costs, outlines), 1, 0, 0
    while length < len(reply):
        draft = drafter.draft(reply[:length], 7)
        right = next(
            (i for i, token in enumerate(draft) if token not in reply[length + i : length + i + 1]), len(draft)
        )
        length, passes, rows = length + right + 1, passes + 1, rows + len(draft)
    return passes, rows


def test_drafting_backs_off_when_it_misses_and_starts_again_when_text_is_copied():
    noise = np.random.default_rng(0).integers(0, 30, 900).tolist()  # short matches everywhere, which foretell nothing
    _, wasted = drafted(Costs(0.17), noise[:500], noise[500:])
    assert wasted < 0.1 * 400
    passes, _ = drafted(Costs(0.17), noise[:500], noise[500:] + noise[:400])
    assert passes < 400 + 400 / 4


def test_where_waiting_for_a_token_is_dear_only_long_copies_are_drafted():
    noise = np.random.default_rng(0).integers(0, 30, 900).tolist()
    free, dear = Costs(0.05), Costs(0.05, 0.8)
    assert drafted(dear, noise[:500], noise[500:])[1] < 20 < 100 < drafted(free, noise[:500], noise[500:])[1]
    assert drafted(dear, noise[:500], noise[:400])[0] < 400 / 5


@pytest.mark.parametrize("in_flight", [1, 3])
def test_a_draft_starts_after_the_tokens_in_flight_and_needs_them_to_be_likely(in_flight):
    def draft(matched, in_flight):
        return Drafter("", np.arange(50), Costs(0.05, 0.3), WORDS).draft(list(range(matched)), 7, in_flight=in_flight)

    assert draft(10, in_flight) == list(range(10 + in_flight, 17 + in_flight))
    assert draft(3, 0) and not draft(3, in_flight)


@pytest.mark.parametrize(("streams", "length"), [(1, 5), (2, 2), (3, 1), (4, 0), (7, 0)])
def test_drafts_stay_within_the_rows_that_are_cheap(streams, length):
    drafter = Drafter("", np.arange(50), Costs(0.01, most_rows=6), WORDS)
    assert drafter.draft(list(range(10)), 7, streams) == list(range(10, 10 + length))
    assert drafter.draft(list(range(10)), 7, streams, after=[10, 11]) == list(range(12, 10 + length))


def test_an_images_slots_are_never_drafted():
    assert Drafter("", np.array([1, 2, 3, 4, 5, -7, -8, 6]), Costs(0.01), WORDS).draft([1, 2, 3, 4], 7) == [5]
    assert Drafter("", np.array([1, 2, 5, -7, 1, 2, -8, 6]), Costs(0.01), WORDS).draft([1, 2], 7) == [5]


@pytest.mark.parametrize("row", ["| {} | {} |\n", '{{"{}": "{}"}}, ', "{};{}\r\n"], ids=["markdown", "json", "csv"])
@pytest.mark.parametrize("letters", ["abcdefghijklmnopqrstuvwxyz", "天地玄黄宇宙洪荒"], ids=["latin", "chinese"])
def test_what_stands_between_a_tables_new_cells_is_drafted(row, letters):
    random = np.random.default_rng(0)
    cells = [("".join(random.choice(list(letters), 2)), f"{random.uniform(100, 999):.2f}") for _ in range(30)]
    reply = list("".join(row.format(*each) for each in cells).encode())
    between = sum(chr(byte).isascii() and not chr(byte).isalnum() for byte in reply)
    passes, rows = drafted(Costs(0.12), [], reply, BYTES)
    assert len(reply) - passes > 0.7 * between
    passes_without, rows_without = drafted(Costs(0.12), [], reply, WORDS)
    assert passes + 0.12 * rows < 0.95 * (passes_without + 0.12 * rows_without)


def test_a_batch_row_takes_its_keys_and_separators_from_earlier_rows_with_other_values():
    random = np.random.default_rng(0)
    *earlier, reply = (
        "[{}-{:02}-{:02}; #{}.{}]".format(*random.integers((1000, 1, 1, 100, 10), (9999, 13, 29, 999, 99)))
        for _ in range(9)
    )
    passes, _ = drafted(Costs(0.12), [], list(reply.encode()), BYTES, BREAK.join(earlier) + BREAK)
    assert passes <= sum(map(str.isdigit, reply)) + 1 < drafted(Costs(0.12), [], list(reply.encode()), BYTES)[0]


def test_an_outline_backs_off_in_prose_and_never_drafts_its_own_marks():
    noise = np.random.default_rng(0).choice(list(b"abcdefghijklmnopqrstuvwxyz0123456789   ,."), 600).tolist()
    assert drafted(Costs(0.17), [], noise, BYTES)[1] < 0.1 * len(noise)
    eager = Drafter("", np.array([], int), Costs(0.001), BYTES)
    drafts = {token for length in range(1, len(noise)) for token in eager.draft(noise[:length], 7)}
    assert drafts and drafts <= set(noise)
