//! Reads schedules in the dialect that the API server accepts. The messages are those of upstream's Events.

use jiff::tz::TimeZone;
use kcm_model::go_duration;

use super::schedule::{Calendar, Schedule};

/// The values of one field, and the names of the first ones.
struct Range(u32, u32, &'static str);

const FIELDS: [Range; 5] = [
    Range(0, 59, ""),
    Range(0, 23, ""),
    Range(1, 31, ""),
    Range(1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    Range(0, 6, "sun mon tue wed thu fri sat"),
];
/// Set in a field that has a `*` without a step. It decides how days and weekdays combine.
const UNRESTRICTED: u64 = 1 << 63;

pub(super) fn zone(name: &str) -> Result<TimeZone, String> {
    match name {
        "" => Ok(TimeZone::UTC),
        "Local" => Ok(TimeZone::system()),
        _ => TimeZone::get(name)
            .ok()
            .filter(|zone| !zone.is_unknown())
            .ok_or_else(|| format!("unknown time zone {name}")),
    }
}

/// `default_zone` is for a schedule that does not begin with one.
pub(super) fn parse(text: &str, default_zone: TimeZone) -> Result<Schedule, String> {
    let (zone, text) = match text.strip_prefix("TZ=").or(text.strip_prefix("CRON_TZ=")) {
        None if text.is_empty() => return Err("empty spec string".to_owned()),
        None => (default_zone, text),
        Some(rest) => {
            let (name, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            (zone(name).map_err(|problem| format!("provided bad location {name}: {problem}"))?, rest.trim())
        }
    };
    if let Some(period) = text.strip_prefix("@every ") {
        let length = go_duration(period.strip_prefix('-').unwrap_or(period));
        let length = length.map_err(|problem| format!("failed to parse duration {text}: {problem}"))?;
        return Ok(Schedule::Every(if period.starts_with('-') { 1 } else { length.as_secs().max(1) as i64 }));
    }
    let spelled_out = match text {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ if text.starts_with('@') => return Err(format!("unrecognized descriptor: {text}")),
        _ => text,
    };
    let words: Vec<_> = spelled_out.split_whitespace().collect();
    if words.len() != FIELDS.len() {
        return Err(format!("expected exactly 5 fields, found {}: [{}]", words.len(), words.join(" ")));
    }
    let mut fields = [0; 5];
    for ((field, range), word) in fields.iter_mut().zip(&FIELDS).zip(words) {
        for item in word.split(',').filter(|item| !item.is_empty()) {
            *field |= range.read(item)?;
        }
    }
    let [minutes, hours, days, months, weekdays] = fields;
    let is_either_day = (days | weekdays) & UNRESTRICTED == 0;
    Ok(Schedule::Calendar(Calendar { minutes, hours, days, months, weekdays, is_either_day, zone }))
}

impl Range {
    /// One of `*`, `N` and `N-M`, perhaps with `/STEP`.
    fn read(&self, item: &str) -> Result<u64, String> {
        let &Self(least, most, _) = self;
        let (span, step) = item.split_once('/').map_or((item, None), |(span, step)| (span, Some(step)));
        let bounds: Vec<_> = span.split('-').collect();
        let is_star = matches!(bounds[..], ["*" | "?", ..]);
        let (first, last) = match bounds[..] {
            _ if is_star => (least, most),
            [first] if step.is_some() => (self.value(first)?, most),
            [only] => (self.value(only)?, self.value(only)?),
            [first, last] => (self.value(first)?, self.value(last)?),
            _ => return Err(format!("too many hyphens: {item}")),
        };
        let step = match step {
            Some(step) if step.contains('/') => return Err(format!("too many slashes: {item}")),
            step => number(step.unwrap_or("1"))?,
        };
        let problem = match () {
            () if first < least => format!("beginning of range ({first}) below minimum ({least})"),
            () if last > most => format!("end of range ({last}) above maximum ({most})"),
            () if first > last => format!("beginning of range ({first}) beyond end of range ({last})"),
            () if step == 0 => "step of range should be a positive number".to_owned(),
            () => {
                let mark = if is_star && step == 1 { UNRESTRICTED } else { 0 };
                return Ok((first..=last).step_by(step as usize).fold(mark, |bits, value| bits | 1 << value));
            }
        };
        Err(format!("{problem}: {item}"))
    }

    fn value(&self, word: &str) -> Result<u32, String> {
        let named =
            (self.0..).zip(self.2.split_whitespace()).find(|(_, name)| name.eq_ignore_ascii_case(word));
        named.map_or_else(|| number(word), |(value, _)| Ok(value))
    }
}

fn number(word: &str) -> Result<u32, String> {
    match word.parse::<i64>() {
        Ok(number @ ..0) => Err(format!("negative number ({number}) not allowed: {word}")),
        Ok(number) => Ok(number.try_into().unwrap_or(u32::MAX)),
        Err(_) => {
            Err(format!("failed to parse int from {word}: strconv.Atoi: parsing {word:?}: invalid syntax"))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::testing::{NOW, ago};

    #[test]
    fn a_bad_schedule_is_told_what_is_wrong() {
        for (text, expected) in [
            ("* * *", "expected exactly 5 fields, found 3: [* * *]"),
            ("60 * * * *", "end of range (60) above maximum (59): 60"),
            ("* * 0 * *", "beginning of range (0) below minimum (1): 0"),
            ("* * * * 7", "end of range (7) above maximum (6): 7"),
            ("* * * * fri-mon", "beginning of range (5) beyond end of range (1): fri-mon"),
            ("*/0 * * * *", "step of range should be a positive number: */0"),
            ("1-2-3 * * * *", "too many hyphens: 1-2-3"),
            ("* * L * *", "failed to parse int from L: strconv.Atoi: parsing \"L\": invalid syntax"),
            ("@reboot", "unrecognized descriptor: @reboot"),
            ("TZ=Mars/Base @daily", "provided bad location Mars/Base: unknown time zone Mars/Base"),
            ("TZ=UTC", "expected exactly 5 fields, found 0: []"),
        ] {
            assert_eq!(parse(text, TimeZone::UTC).unwrap_err(), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn whatever_is_accepted_has_its_next_time_ahead(text in "(([*?,/-]|[0-9]{1,2}|99999999999|sun|é){1,3} ){5}|@every [0-9]{1,7}(h|ms)") {
            if let Ok(schedule) = parse(&text, TimeZone::UTC) {
                prop_assert!(schedule.next(ago(99), NOW).is_none_or(|next| next > NOW));
            }
        }
    }
}
