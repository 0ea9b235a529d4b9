import re

import pytest

from vlmchat.chat import Chat
from vlmchat.examples import EXAMPLES


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.key)
def test_each_question_names_its_own_pictures(example):
    pictures = example.pictures()
    assert example.title.keys() == example.question.keys() == {"en", "zh"}
    assert len({picture.ref.digest for picture in pictures}) == len(pictures)
    for question in example.question.values():
        assert re.findall(r"@(\d)", question) == [str(number + 1) for number in range(len(pictures))]


@pytest.mark.weights
def test_a_real_model_can_read_the_receipt(smolvlm):
    receipt = next(example for example in EXAMPLES if example.key == "receipt")
    assert "20.5" in Chat(smolvlm).ask("What is the total?", receipt.pictures(), detail=1, max_tokens=16).text
