"""When a schedule fires, and which ones are refused."""

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from rejoinder import workflow
from rejoinder.server import Schedule, create_app

BERLIN = ZoneInfo("Europe/Berlin")


@workflow
async def report(ctx, days: int = 7): ...


def firings(cron, start, count):
    schedule = Schedule(report, cron=cron, zone="Europe/Berlin")
    time, found = datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        time = schedule._next_after(time)
        found.append(f"{datetime.fromtimestamp(time, BERLIN):%d %H:%M %Z}")
    return found


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        # An hour that is skipped, and then one that comes twice.
        ("30 2 * * *", "2025-03-29T12:00+01:00", ["30 03:00 CEST", "31 02:30 CEST"]),
        ("0 3 * * *", "2025-03-29T00:00+01:00", ["29 03:00 CET", "30 03:00 CEST"]),
        ("30 2 * * *", "2025-10-25T12:00+02:00", ["26 02:30 CEST", "27 02:30 CET"]),
        ("30 2 * * *", "2025-10-26T02:10+01:00", ["27 02:30 CET"]),
        ("@hourly", "2025-10-26T01:30+02:00", ["26 02:00 CEST", "26 02:00 CET", "26 03:00 CET"]),
    ],
)
def test_a_cron_time_comes_once_across_daylight_saving(cron, start, expected):
    assert firings(cron, start, len(expected)) == expected


@pytest.mark.parametrize("when", [{"cron": "* * * * *"}, {"every": timedelta(minutes=1)}])
def test_of_the_times_that_were_missed_only_the_last_is_due(when):
    schedule, now = Schedule(report, **when), 1_700_000_050
    assert schedule._due(now - 10**8, now) == [1_700_000_040]
    assert schedule._due(1_700_000_040, now) == []


def test_no_time_is_skipped_for_lying_between_two_sweeps():
    assert Schedule(report, every=0.125)._due(100, 100.3) == [100.125, 100.25]


@pytest.mark.parametrize(("zone", "hours"), [(None, 24), (UTC, 24), (BERLIN, 23)])
def test_a_zone_may_be_any_tzinfo(zone, hours):
    assert Schedule(report, cron="@midnight", zone=zone)._next_after(0) == hours * 3600


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "either cron= or every="),
        ({"cron": "@daily", "every": 5}, "either cron= or every="),
        ({"cron": "61 * * * *"}, r"cron expression '61 \* \* \* \*'.*minute"),
        ({"cron": "daily"}, "cron expression 'daily'"),
        ({"cron": "0 3 * * * *"}, "five fields"),
        ({"every": 5, "input": object()}, "input="),
        ({"cron": "0 0 30 2 *"}, "cron expression"),
        ({"cron": "@daily", "zone": "Mars/Olympus"}, "zone 'Mars/Olympus'"),
        ({"cron": "@daily", "zone": "Europe"}, "zone 'Europe'"),
        ({"every": 5, "zone": "UTC"}, "only with cron="),
        *(({"every": bad}, "every=") for bad in (0, -1, math.inf, math.nan, "5", True)),
        ({"every": 5, "input": "soon"}, "input="),
        ({"every": 5, "caller": "ann"}, "caller="),
    ],
)
def test_a_bad_schedule_is_refused_by_name(options, named):
    with pytest.raises(ValueError, match=f"The schedule 'report' .*{named}"):
        Schedule(report, **options)


def test_two_of_one_name_or_one_that_is_not_served_stop_the_start():
    with pytest.raises(ValueError, match="Two schedules are named 'report'"):
        create_app([report], schedules=[Schedule(report, every=5), Schedule(report, every=9)])

    @workflow
    async def other(ctx): ...

    with pytest.raises(ValueError, match=r"starts other\. Add that to the agents"):
        create_app([report], schedules=[Schedule(other, every=5)])
