"""Calls, tickets and events under asyncio."""

import asyncio
import os
import time

import pytest

import dwell
from conftest import Start


def threads() -> int:
    return len(os.listdir("/proc/self/task"))


def test_thousands_of_calls_are_gathered_in_order_with_no_thread(start: Start) -> None:
    counter = start("Counter")

    async def gather() -> list[int]:
        before, calls = threads(), asyncio.gather(*(counter.next.call_async() for _ in range(2000)))
        await asyncio.sleep(0)
        assert threads() <= before
        return [reply[0] for reply in await calls]

    assert asyncio.run(gather()) == list(range(1, 2001))
    assert asyncio.run(counter.next.call_async())[0] == 2001


def test_other_tasks_run_during_a_long_call_and_between_short_ones(start: Start) -> None:
    witness = start("Witness", hold_gil=0.02)

    async def main() -> None:
        slow = asyncio.ensure_future(witness.spin.submit(300_000))
        await asyncio.sleep(0.01)
        assert not slow.done()
        await slow
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(1000):
            assert await witness.halve.call_async(8) == 4
        assert other.done()

    asyncio.run(main())


def test_flows_that_wait_for_room_do_not_hold_up_the_call_that_ends_them(start: Start) -> None:
    depot = start("Depot")

    async def main() -> list[int]:
        flows = asyncio.gather(*(depot.await_free.call_async(number) for number in range(20)))
        await asyncio.sleep(0.02)
        await depot.set_tariff.call_async(0)
        return await flows

    assert asyncio.run(main()) == list(range(20))


def test_cancelling_a_task_cancels_its_flow(start: Start) -> None:
    depot = start("Depot")

    async def main() -> int:
        # The service runs two flows at once, so each of these needs an earlier one to have gone.
        for number in range(6):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(depot.await_free.call_async(number), 0.02)
        return await depot.survey.call_async(50, lambda point: depot.Zone(int(point.x)))

    assert asyncio.run(main()) == sum(range(50))


def test_errors_timeouts_and_expiry_reach_the_task(start: Start) -> None:
    witness, counter = start("Witness"), start("Counter")
    with pytest.raises(TypeError, match="argument `x`"):
        witness.halve.call_async("8")

    async def main() -> None:
        with pytest.raises(dwell.HandlerError):
            await witness.halve_in_flow.call_async(3)
        with pytest.raises(dwell.TimedOutError, match="`Witness::spin` did not finish within 0.05s"):
            await witness.spin.options(timeout=0.05).call_async(300_000)
        with pytest.raises(dwell.PanicError, match="last_words"):
            await witness.last_words.call_async(64)
        counter.pause()
        with pytest.raises(dwell.ExpiredError):
            await counter.next.options(expire_after=0.01).call_async()
        impatient = counter.next.options(timeout=0.05)
        errors = await asyncio.gather(*(impatient.call_async() for _ in range(300)), return_exceptions=True)
        assert all(isinstance(error, dwell.TimedOutError) for error in errors)
        assert errors[-1].never_ran and not errors[0].never_ran

    asyncio.run(main())


def test_a_slow_callback_does_not_use_up_the_timeout(start: Start) -> None:
    depot = start("Depot")

    def slowly(_: object) -> object:
        time.sleep(0.1)
        return depot.Zone(1)

    assert asyncio.run(depot.survey.options(timeout=0.5).call_async(8, slowly)) == 8


def test_events_are_an_asynchronous_iterator_that_ends_with_the_service(start: Start) -> None:
    depot = start("Depot")

    async def emit() -> None:
        # More than the ring holds, so the handler waits for the other task.
        await depot.trace.call_async(10_000)
        depot.close()

    async def main() -> list[float]:
        with depot.events(timeout=0.01) as events, pytest.raises(dwell.TimedOutError, match="within 0.01s"):
            await anext(events)
        events, emitting = depot.events(), asyncio.create_task(emit())
        xs = [event.value.x async for event in events]
        await emitting
        return xs

    assert asyncio.run(main()) == list(range(10_000))
