"""The order in which images are resized."""

import threading
from contextlib import closing

from vlmchat.core.messages import ImageRef
from vlmchat.core.plan import ImageLayout, PlacedImage
from vlmchat.engine.cache.features import FeatureCache


def placed(digest):
    return PlacedImage(ImageRef(digest, "a", 8, 8), ImageLayout(1, 1, 1, 1, 8, 8, 1), 1, ())


def test_a_requests_images_take_turns_even_after_a_failure_and_hold_up_no_other_request():
    resized, go_on = [], threading.Event()

    def preprocess(digest, layout):
        if digest == "first":
            assert go_on.wait(30)
        resized.append(digest)
        if digest == "first":
            raise MemoryError

    with closing(FeatureCache(preprocess, None, 1)) as cache:
        first, second = (cache.prepare(placed(digest), str) for digest in ("first", "second"))
        cache.prepare(placed("another's"), lambda digest: digest).result(30)
        go_on.set()
        second.result(30)
    assert resized == ["another's", "first", "second"]
    assert isinstance(first.exception(), MemoryError)
