//! The times that a schedule names.
//!
//! A time of day that a clock change skips does not come, and one that it repeats comes twice.

use std::iter::successors;

use jiff::civil::Date;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// Far enough for February 29, across a century that has none.
const HORIZON_DAYS: usize = 9 * 366;

#[derive(Debug)]
pub(super) enum Schedule {
    /// So many seconds after the last time; at least one.
    Every(i64),
    Calendar(Calendar),
}

/// Each field has a bit for each of its values.
#[derive(Debug)]
pub(super) struct Calendar {
    pub minutes: u64,
    pub hours: u64,
    pub days: u64,
    pub months: u64,
    /// Sunday is 0.
    pub weekdays: u64,
    /// Whether a date needs only one of its day and its weekday.
    pub is_either_day: bool,
    pub zone: TimeZone,
}

impl Schedule {
    /// The times after `since` and up to `now`, latest first.
    pub fn past(&self, since: Timestamp, now: Timestamp) -> Box<dyn Iterator<Item = Timestamp> + '_> {
        match self {
            &Self::Every(seconds) => {
                let laps = now.duration_since(since).as_secs() / seconds;
                Box::new((1..=laps).rev().filter_map(move |lap| after(since, lap * seconds)))
            }
            Self::Calendar(calendar) => {
                let [first, last] = [since, now].map(|time| calendar.zone.to_datetime(time).date());
                let dates = successors(Some(last), |date| date.yesterday().ok())
                    .take_while(move |&date| date >= first);
                let times =
                    dates.take(HORIZON_DAYS).flat_map(|date| calendar.times_on(date).into_iter().rev());
                Box::new(times.filter(move |&time| since < time && time <= now))
            }
        }
    }

    /// The first time after both `since` and `now`, unless the schedule names no real date.
    pub fn next(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let now = now.max(since);
        match self {
            &Self::Every(seconds) => {
                after(since, (now.duration_since(since).as_secs() / seconds + 1).saturating_mul(seconds))
            }
            Self::Calendar(calendar) => {
                let dates =
                    successors(Some(calendar.zone.to_datetime(now).date()), |date| date.tomorrow().ok());
                dates.take(HORIZON_DAYS).flat_map(|date| calendar.times_on(date)).find(|&time| time > now)
            }
        }
    }
}

fn after(time: Timestamp, seconds: i64) -> Option<Timestamp> {
    time.checked_add(SignedDuration::from_secs(seconds)).ok()
}

impl Calendar {
    fn times_on(&self, date: Date) -> Vec<Timestamp> {
        let has = |field: u64, value: i8| field >> value & 1 == 1;
        let (day, weekday) =
            (has(self.days, date.day()), has(self.weekdays, date.weekday().to_sunday_zero_offset()));
        if !has(self.months, date.month())
            || !(if self.is_either_day { day || weekday } else { day && weekday })
        {
            return Vec::new();
        }
        let mut times = Vec::new();
        for hour in (0..24).filter(|&hour| has(self.hours, hour)) {
            for local in
                (0..60).filter(|&minute| has(self.minutes, minute)).map(|minute| date.at(hour, minute, 0, 0))
            {
                let offsets = match self.zone.to_ambiguous_timestamp(local).offset() {
                    AmbiguousOffset::Unambiguous { offset } => [Some(offset), None],
                    AmbiguousOffset::Fold { before, after } => [Some(before), Some(after)],
                    AmbiguousOffset::Gap { .. } => [None, None],
                };
                times.extend(
                    offsets.into_iter().flatten().filter_map(|offset| offset.to_timestamp(local).ok()),
                );
            }
        }
        times.sort_unstable();
        times
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::dialect::parse;
    use super::*;

    #[test]
    fn the_next_times_follow_the_dialect_and_the_clock_changes() {
        for (text, from, expected) in [
            ("*/20 9 * * *", "2027-01-01T09:20", "2027-01-01T09:40 2027-01-02T09:00"),
            ("5/30 0 ? jan,DEC *", "2027-01-31T00:05", "2027-01-31T00:35 2027-12-01T00:05"),
            ("0 0 13 * fri", "2027-01-08T00:00", "2027-01-13T00:00 2027-01-15T00:00"),
            ("0 0 */1 * fri", "2027-01-08T00:00", "2027-01-15T00:00 2027-01-22T00:00"),
            ("0 0 */10 * fri", "2027-01-08T00:00", "2027-01-11T00:00 2027-01-15T00:00"),
            ("0 0 29 2 *", "2096-01-01T00:00", "2096-02-29T00:00 2104-02-29T00:00"),
            ("0 0 30 2 *", "2027-01-01T00:00", ""),
            ("@weekly", "2027-01-01T00:00", "2027-01-03T00:00 2027-01-10T00:00"),
            ("@every 1h30m", "2027-01-01T00:07", "2027-01-01T01:37 2027-01-01T03:07"),
            ("CRON_TZ=Asia/Kathmandu @daily", "2027-01-01T00:00", "2027-01-01T18:15 2027-01-02T18:15"),
            ("TZ=Europe/Berlin 30 2 * * *", "2027-03-27T00:00", "2027-03-27T01:30 2027-03-29T00:30"),
            ("TZ=Europe/Berlin 30 2 * * *", "2027-10-31T00:00", "2027-10-31T00:30 2027-10-31T01:30"),
        ] {
            let (schedule, from) = (parse(text, TimeZone::UTC).unwrap(), format!("{from}Z").parse().unwrap());
            let times = successors(Some(from), |&last| schedule.next(from, last)).skip(1).take(2);
            assert_eq!(
                times.map(|time| time.strftime("%FT%R").to_string()).collect::<Vec<_>>().join(" "),
                expected,
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn looking_back_finds_the_times_that_looking_ahead_does(
            text in "TZ=(America/Santiago|Australia/Lord_Howe|UTC) (([0-5]|15/20) ([0-3]|\\*/7|22-23) (\\*|[1-9]) \\* (\\*|[0-6])|@every [1-9]h7s)",
            start in 1_806_000_000..1_807_500_000i64,
            length in 0..900_000i64,
        ) {
            let (schedule, [since, now]) = (parse(&text, TimeZone::UTC).unwrap(), [start, start + length].map(|second| Timestamp::constant(second, 0)));
            let mut ahead: Vec<_> = successors(Some(since), |&last| schedule.next(since, last)).skip(1).take_while(|&time| time <= now).collect();
            ahead.reverse();
            prop_assert_eq!(Vec::from_iter(schedule.past(since, now)), ahead);
        }
    }
}
