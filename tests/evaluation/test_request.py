import pytest
from lightning import Trainer

from mixttt_pl.evaluation import request


@pytest.mark.parametrize("limit", [1, 1.0])
def test_a_count_of_batches_stays_a_count_whatever_order_the_hint_has(limit, monkeypatch):
    monkeypatch.setitem(Trainer.__init__.__annotations__, "limit_test_batches", float | int | None)
    monkeypatch.setattr(request, "_parser", request._parser.__wrapped__)
    parsed = request.parse_request({"ckpt_path": "any", "trainer": {"limit_test_batches": limit}}, "The request")
    assert type(parsed.trainer["limit_test_batches"]) is type(limit)
