//! Writes and parses the SQL text of dates and times, over a wider range of years than `chrono` has.

use chrono::{Datelike, NaiveDate};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// The Gregorian calendar repeats every 400 years, which brings any day within `chrono`'s range.
const DAYS_PER_CYCLE: i64 = 146_097;
const DAYS_FROM_YEAR_ONE_TO_EPOCH: i64 = 719_163;

pub fn now_micros() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

/// Returns the year (0 is 1 BC), month and day of a count of days since 1970.
pub fn civil(days: i64) -> (i64, u32, u32) {
    let in_cycle = days.rem_euclid(DAYS_PER_CYCLE) + DAYS_FROM_YEAR_ONE_TO_EPOCH;
    let date = NaiveDate::from_num_days_from_ce_opt(in_cycle as i32).unwrap_or_default();
    (i64::from(date.year()) + days.div_euclid(DAYS_PER_CYCLE) * 400, date.month(), date.day())
}

fn days_of(year: i64, month: u32, day: u32) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month, day)?;
    Some(i64::from(date.num_days_from_ce()) - DAYS_FROM_YEAR_ONE_TO_EPOCH + year.div_euclid(400) * DAYS_PER_CYCLE)
}

pub fn format_date(days: i64) -> String {
    format_day_with(days, "")
}

/// `zone` is appended to the time as it is.
pub fn format_timestamp(micros: i128, zone: &str) -> String {
    let per_day = i128::from(MICROS_PER_DAY);
    let time = format_time(micros.rem_euclid(per_day) as i64);
    format_day_with(micros.div_euclid(per_day) as i64, &format!(" {time}{zone}"))
}

fn format_day_with(days: i64, time: &str) -> String {
    let (year, month, day) = civil(days);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{year:04}-{month:02}-{day:02}{time}{era}")
}

pub fn format_time(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let (seconds, fraction) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    let clock = format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction == 0 { clock } else { format!("{clock}.{fraction:06}") }
}

/// Parses a time of day into microseconds. Digits below the microsecond must be zero, since nothing is rounded.
pub fn parse_time(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts = clock.split(':');
    let (hour, minute) = (digits(parts.next()?, 2)?, digits(parts.next()?, 2)?);
    let second = parts.next().map_or(Some(0), |part| digits(part, 2))?;
    let (micros, below) = fraction.split_at_checked(fraction.len().min(6))?;
    let valid = parts.next().is_none() && hour < 24 && minute < 60 && second < 60 && below.bytes().all(|b| b == b'0');
    let micros = digits(micros, 6)? * 10_i64.pow(6 - micros.len() as u32);
    valid.then_some((hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND + micros)
}

pub fn parse_date(text: &str) -> Option<i32> {
    let (text, before_christ) = strip_era(text);
    parse_day(text, before_christ)?.try_into().ok()
}

/// Returns the wall-clock microseconds, and the zone's offset in microseconds if the text has one.
pub fn parse_timestamp(text: &str) -> Option<(i64, Option<i64>)> {
    let (text, before_christ) = strip_era(text);
    let (date, rest) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let (time, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let day = parse_day(date, before_christ)?.checked_mul(MICROS_PER_DAY)?;
    let offset = if zone.is_empty() { None } else { Some(parse_offset(zone)?) };
    Some((day.checked_add(parse_time(time.trim_end())?)?, offset))
}

/// Returns the text of a time without the digits below its microsecond, and those digits.
pub fn split_below_micros(text: &str) -> (String, &str) {
    let start = text.find('.').map_or(text.len(), |dot| dot + 1);
    let digits = text[start..].bytes().take_while(u8::is_ascii_digit).count();
    let (cut, end) = (start + digits.min(6), start + digits);
    (format!("{}{}", &text[..cut], &text[end..]), &text[cut..end])
}

/// Parses `Z`, `+02`, `+0200` or `+02:00` into microseconds.
pub fn parse_offset(zone: &str) -> Option<i64> {
    if zone == "Z" {
        return Some(0);
    }
    let (sign, rest) = zone.split_at_checked(1)?;
    let size = match rest.len() {
        2 => parse_time(&format!("{rest}:00"))?,
        4 => parse_time(&format!("{}:{}", rest.get(..2)?, rest.get(2..)?))?,
        _ => parse_time(rest)?,
    };
    match sign {
        "+" => Some(size),
        "-" => Some(-size),
        _ => None,
    }
}

fn strip_era(text: &str) -> (&str, bool) {
    text.strip_suffix(" BC").map_or((text, false), |text| (text, true))
}

fn parse_day(text: &str, before_christ: bool) -> Option<i64> {
    let mut parts = text.splitn(3, '-');
    let year = parts.next().filter(|year| year.len() >= 4).and_then(|year| digits(year, 7)).filter(|year| *year > 0)?;
    let (month, day) = (digits(parts.next()?, 2)?, digits(parts.next()?, 2)?);
    days_of(if before_christ { 1 - year } else { year }, month as u32, day as u32)
}

fn digits(text: &str, max_digits: usize) -> Option<i64> {
    (text.len() <= max_digits && text.bytes().all(|b| b.is_ascii_digit())).then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_days_have_their_usual_text() {
        for (days, text) in [
            (0, "1970-01-01"),
            (20_147, "2025-02-28"),
            (-719_162, "0001-01-01"),
            (-719_163, "0001-12-31 BC"),
            (2_145_042_905, "5874897-12-31"),
        ] {
            assert_eq!(format_date(days.into()), text);
            assert_eq!(parse_date(text), Some(days));
        }
    }

    #[test]
    fn any_timestamp_survives_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let micros = random.i64(i64::MIN / 2..i64::MAX / 2) >> random.u32(0..40);
            assert_eq!(parse_timestamp(&format_timestamp(micros.into(), "")), Some((micros, None)));
        }
    }

    #[test]
    fn zones_are_read_in_each_spelling() {
        let hour = 3600 * MICROS_PER_SECOND;
        for (zone, offset) in [("Z", 0), ("+02", 2 * hour), ("-0130", -3 * hour / 2), (" +05:00", 5 * hour)] {
            assert_eq!(parse_timestamp(&format!("1970-01-01T01:00:00{zone}")), Some((hour, Some(offset))));
        }
    }

    #[test]
    fn nothing_is_rounded_or_invented() {
        for text in
            ["2025-02-30", "0000-00-00", "2025-01-01 10:00:00.0000001", "2025-01-01 24:00:00", "25-1-1", "é-é-é"]
        {
            assert_eq!(parse_timestamp(text), None, "{text}");
        }
    }
}
