//! Durations as Go spells them.

use std::time::Duration;

/// Longer names first, where one starts like another.
const UNIT_NANOSECONDS: [(&str, f64); 8] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9), ("h", 3600e9)];

/// Numbers with units, such as `1h30m` or `1.5s`. Negative ones are refused.
pub fn go_duration(text: &str) -> Result<Duration, &'static str> {
    const INVALID: &str = "not a duration such as 15s or 1h30m";
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or(INVALID)?);
        let (unit, scale) =
            UNIT_NANOSECONDS.into_iter().find(|(unit, _)| tail.starts_with(unit)).ok_or(INVALID)?;
        nanoseconds += number.parse::<f64>().map_err(|_| INVALID)? * scale;
        rest = &tail[unit.len()..];
        if rest.is_empty() {
            return (nanoseconds < i64::MAX as f64)
                .then(|| Duration::from_nanos(nanoseconds.round() as u64))
                .ok_or(INVALID);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_as_in_go() {
        for (text, millis) in
            [("0", 0), ("15s", 15_000), ("+1h0m.5s", 3_600_500), ("1.5m", 90_000), ("2ms1000µs", 3)]
        {
            assert_eq!(go_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "15", "s", "1d", "-1s", "1 s", "1.2.3s", "1e3s", "1sx", "9999999h"] {
            assert!(go_duration(text).is_err(), "{text}");
        }
    }
}
