import copy
import pickle

from vlmchat.core.events import TokenLogprob
from vlmchat.structured.matcher import Vocabulary


def test_a_tokens_alternatives_are_spelled_only_when_read_and_behave_as_a_tuple():
    spelled = []
    vocabulary = Vocabulary(4, lambda token: spelled.append(token) or b"abcd"[token : token + 1], list, {}, [3])
    token = vocabulary.logprob(1, -2.0, [0, 1, 2], [-1.0, -2.0, -3.0])
    assert spelled == [1] and len(token.top) == 3
    top = TokenLogprob("a", b"a", -1.0), TokenLogprob("b", b"b", -2.0), TokenLogprob("c", b"c", -3.0)
    plain = TokenLogprob("b", b"b", -2.0, top)
    assert token == plain == pickle.loads(pickle.dumps(token)) == copy.deepcopy(token) != plain._replace(top=top[:2])
    assert (hash(token), repr(token), token.top[:2], token.top[-1]) == (hash(plain), repr(plain), top[:2], top[2])
    assert token == vocabulary.logprob(1, -2.0, [0, 1, 2], [-1.0, -2.0, -3.0])
