"""Admission, shares and drains, with a real engine on a simulated clock."""

from itertools import pairwise

import pytest

from support.simulation import (
    CHAT,
    GPU,
    TRANSLATOR,
    Call,
    Simulation,
    arrivals,
    chat,
    sentence,
)

SECONDS = 30
CHAT_CAPACITY = 4.5  # calls a second with no deadline, which the first test checks


def tokens_a_second(calls):
    done = (call for call in calls if call.status == "OK" and call.at + call.seconds < SECONDS)
    return sum(call.tokens_in + min(call.tokens_out, call.max_tokens) for call in done) / SECONDS


def share_with(status, calls):
    return sum(call.status == status for call in calls) / len(calls)


def warm(rates=CHAT, kind="decoder", **how):
    simulation = Simulation(rates, kind, **how)
    simulation.run([Call(0, 100, 30, jobs=8)])
    return simulation


@pytest.fixture(scope="module")
def full_speed():
    """Tokens a second, with all the calls waiting from the start and no deadline."""
    simulation = Simulation(CHAT)
    calls = simulation.run(arrivals(chat, 1e6, 150e-6))
    assert share_with("OK", calls) == 1
    assert len(calls) / simulation.now == pytest.approx(CHAT_CAPACITY, rel=0.1)
    return sum(c.tokens_in + min(c.tokens_out, c.max_tokens) for c in calls) / simulation.now


@pytest.mark.parametrize("times", [3, 10])
def test_past_capacity_it_answers_near_capacity_and_refuses_the_rest(full_speed, times):
    calls = Simulation(CHAT).run(arrivals(chat, times * CHAT_CAPACITY, SECONDS, timeout=5))
    assert tokens_a_second(calls) > 0.8 * full_speed
    assert share_with("LATE", calls) < 0.02


@pytest.mark.parametrize(
    ("rates", "kind", "make", "rate"),
    [(CHAT, "decoder", chat, CHAT_CAPACITY / 2), (TRANSLATOR, "translator", sentence, 16)],
)
def test_at_half_of_capacity_every_call_is_answered(rates, kind, make, rate):
    calls = Simulation(rates, kind).run(arrivals(make, rate, 20, timeout=5))
    assert share_with("OK", calls) == 1


def test_a_device_whose_steps_cost_the_same_full_or_empty_is_filled():
    calls = Simulation(GPU).run(arrivals(chat, 150, 6, timeout=4))
    assert share_with("LATE", calls) < 0.05 and share_with("OK", calls) > 0.45


def test_an_encoder_admits_calls_while_the_last_texts_of_another_are_in_a_step():
    calls = [Call(5 + n / 50, 100, 1, jobs=2, timeout=5) for n in range(20)]
    assert share_with("OK", warm(TRANSLATOR, "encoder").run(calls)) == 1


def test_callers_who_send_no_deadline_and_hang_up_are_served_newest_first(full_speed):
    calls = Simulation(CHAT).run(arrivals(chat, 3 * CHAT_CAPACITY, SECONDS, hangs_up=5))
    assert not share_with("OVERLOADED", calls)
    assert tokens_a_second(calls) > 0.7 * full_speed


def test_callers_who_wait_are_served_in_order_and_never_refused():
    calls = Simulation(CHAT).run(arrivals(chat, 3 * CHAT_CAPACITY, 10))
    assert share_with("OK", calls) == 1
    firsts = [call.moments[0] for call in calls]
    assert firsts == sorted(firsts)


def test_max_wait_refuses_calls_that_have_no_deadline():
    calls = warm(max_wait=2).run(arrivals(chat, 3 * CHAT_CAPACITY, 20, start=5))
    assert share_with("OVERLOADED", calls) > 0.2
    assert max(call.moments[0] - call.at for call in calls if call.moments) < 4


def test_an_idle_server_refuses_nothing_and_stops_at_the_deadline():
    simulation = warm()
    (call,) = simulation.run([Call(10, 10, 5000, timeout=1)])
    assert call.status == "LATE" and simulation.now < 11.1


@pytest.mark.parametrize("beside", [1, 12])
def test_a_short_deadline_is_not_refused_for_the_length_of_others_answers(beside):
    essays = [Call(at, 10, 300, max_tokens=1000) for at in [0, 0, *[10] * beside]]
    questions = [Call(10 + t, 10, 2, max_tokens=1000, timeout=t) for t in (0.5, 1, 1.5, 2, 2.5)]
    Simulation(CHAT).run(essays + questions)
    assert share_with("OK", questions) == 1


def test_calls_are_not_tried_in_case_they_are_short_once_such_calls_are_late():
    calls = Simulation(CHAT).run(arrivals(chat, 3 * CHAT_CAPACITY, 20, timeout=1.5))
    assert share_with("LATE", calls) < 0.05


@pytest.mark.parametrize("slack", [0.8, 1, 1.05])
def test_a_long_call_that_is_short_of_time_holds_up_no_short_one(slack):
    (alone,) = warm().run([Call(10, 10, 600)])
    short = Call(10.5, 8, 8, timeout=2)
    warm().run([Call(10, 10, 600, timeout=slack * alone.seconds), short])
    assert short.seconds < 0.5


def test_several_large_calls_lock_out_no_short_one_that_has_a_deadline():
    short = [Call(at, 8, 8, timeout=1.5) for at in (7, 8, 9)]
    large = [Call(5, 30, 30, jobs=200) for _ in range(6)]
    warm(TRANSLATOR, "translator").run(large + short, until=11)
    assert share_with("OK", short) == 1


def test_callers_who_once_hung_up_do_not_wait_for_a_large_call():
    impatient = [Call(5 + n / 10, 10, 500, hangs_up=0.02) for n in range(8)]
    short = Call(8, 8, 8)
    warm().run([*impatient, Call(7, 30, 30, jobs=400), short], until=12)
    assert short.seconds < 1


def test_a_cached_prompt_is_not_counted_as_work():
    simulation = warm()
    simulation.run([Call(5, 3000, 1, text=7)])
    beside, again, other = (
        Call(20, 10, 500),
        *(Call(21, 3000, 4, timeout=1, text=text) for text in (7, 8)),
    )
    simulation.run([beside, again, other])
    assert (again.status, other.status) == ("OK", "OVERLOADED")


def test_a_call_that_comes_back_after_its_pushback_is_admitted_and_not_much_sooner():
    def asking_at(moment):
        call = Call(moment, 100, 8, timeout=2)
        warm().run([*(Call(5, 100, 8) for _ in range(50)), call])
        return call

    pushback = asking_at(5.1).retry_after
    assert asking_at(5.1 + pushback / 2).status == "OVERLOADED"
    assert asking_at(5.1 + pushback).status == "OK"


def test_the_expected_wait_is_what_a_new_call_meets():
    simulation, last = warm(), Call(5.5, 100, 8)
    assert simulation.admission.expected_wait(simulation.now) == 0
    simulation.run([Call(5, 100, 8) for _ in range(50)], until=5.5)
    expected = simulation.admission.expected_wait(simulation.now)
    simulation.run([last])
    assert expected == pytest.approx(last.moments[0] - last.at, rel=0.3)


@pytest.mark.parametrize("how", [{"timeout": 5}, {"hangs_up": 5}])
def test_keys_share_the_server_equally_though_one_sends_ten_times_as_much(how):
    loud = arrivals(chat, 15 * CHAT_CAPACITY, SECONDS, key="loud", **how)
    quiet = arrivals(chat, 1.5 * CHAT_CAPACITY, SECONDS, seed=1, key="quiet", **how)
    Simulation(CHAT).run(loud + quiet, until=SECONDS)
    assert 0.4 < tokens_a_second(quiet) / tokens_a_second(loud + quiet) < 0.6


@pytest.mark.parametrize(("kind", "rates"), [("decoder", CHAT), ("encoder", TRANSLATOR)])
def test_priorities_share_the_time_by_their_weights(kind, rates):
    simulation = warm(rates, kind)
    calls = [Call(5, 40, 10, jobs=3000, priority=each) for each in ("low", "normal", "high")]
    simulation.run(calls, until=35)
    low, normal, high = (len(call.moments) for call in calls)
    assert (normal / low, high / normal) == pytest.approx((4, 4), rel=0.35)


def test_a_high_stream_is_hardly_slowed_by_a_low_batch():
    def stream_seconds(priority):
        stream = Call(8, 10, 200, priority="high")
        warm().run([Call(5, 20, 100, jobs=200, priority=priority), stream], until=25)
        return stream.seconds

    assert stream_seconds("low") < 2.5 and stream_seconds("high") > 8


@pytest.mark.parametrize("key", ["", "other"])
@pytest.mark.parametrize(
    ("rates", "kind", "large", "limits"),
    [
        (TRANSLATOR, "translator", {"tokens_in": 30, "tokens_out": 30, "jobs": 400}, {}),
        (TRANSLATOR, "encoder", {"tokens_in": 100, "tokens_out": 1, "jobs": 300}, {}),
        (CHAT, "decoder", {"tokens_in": 4000, "tokens_out": 8}, {}),
        (CHAT, "decoder", {"tokens_in": 10, "tokens_out": 200, "jobs": 40}, {}),
        (CHAT, "decoder", {"tokens_in": 10, "tokens_out": 300, "jobs": 16}, {"rows": 8}),
        (CHAT, "decoder", {"tokens_in": 10, "tokens_out": 200, "jobs": 24}, {"pages": 30}),
    ],
    ids=["sentences", "texts", "long prompt", "long answers", "no rows", "no pages"],
)
def test_a_large_call_holds_up_no_short_one(rates, kind, large, limits, key):
    (alone,) = warm(rates, kind, **limits).run([Call(10, **large)])
    short = [Call(11 + 2 * n, 8, 8, key=key) for n in range(int(alone.seconds / 2))]
    beside, *_ = warm(rates, kind, **limits).run([Call(10, **large), *short])
    assert max(call.seconds for call in short) < 1
    assert beside.seconds < 1.2 * alone.seconds


def test_a_long_prompt_neither_stalls_a_stream_nor_starves_behind_short_prompts():
    stream, long = Call(5, 8, 600), Call(6, 2000, 1)
    warm().run([stream, long, *(Call(6.1, 100, 1) for _ in range(400))], until=30)
    assert max(b - a for a, b in pairwise(stream.moments)) < 0.25
    assert long.status == "OK"


def test_a_drain_finishes_what_it_can_and_refuses_the_rest_at_once():
    simulation = Simulation(CHAT)
    calls = simulation.run(arrivals(chat, 1e6, 400e-6), until=3)
    before = sum(call.status == "OK" for call in calls)
    simulation.drain(20)
    assert simulation.now < 23.2 and {call.status for call in calls} == {"OK", "DRAINING"}
    assert sum(call.status == "OK" for call in calls) - before > 0.75 * 20 * CHAT_CAPACITY
    refused = [call for call in calls if call.status == "DRAINING"]
    assert sum(call.seconds < 3.3 for call in refused) > 0.9 * len(refused)
    assert not any(call.moments for call in refused)


def test_a_stream_that_will_outlast_a_drain_gets_no_other_call_refused():
    simulation, stream = warm(), Call(5, 10, 4000)
    others = [Call(5.5, 10, 60) for _ in range(10)]
    simulation.run([stream, *others], until=5.6)
    simulation.drain(5, [stream])
    assert share_with("OK", others) == 1


def test_step_times_are_learned_again_when_the_device_slows_and_a_stall_is_forgotten():
    simulation = warm()
    costs = simulation.engine.forecast.costs
    simulation.backend.rates = CHAT._make(3 * rate for rate in CHAT)
    simulation.run(arrivals(chat, 1, 30, start=5))
    learned = costs.pace * costs.prefill(0, 0, 200)
    assert learned == pytest.approx(3 * 200 * (CHAT.token + 200 * CHAT.pair), rel=0.25)
    simulation.stall = 300
    simulation.run([Call(simulation.now, 10, 200)])
    assert costs.pace * costs.prefill(0, 0, 200) < 1.5 * learned
