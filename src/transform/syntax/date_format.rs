//! Writes and reads times with the patterns of Java's `SimpleDateFormat`, in UTC and in English.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveDate, Timelike};

use crate::config::Parse;

const LETTERS: &str = "GyYMLwWDdFEuaHkKhmsSzZX";
/// The abbreviations that Java reads as one zone, each with its hours from UTC.
const ZONE_NAMES: [(&str, i32); 15] = [
    ("UTC", 0),
    ("GMT", 0),
    ("BST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
];
const MAX_PATTERN_LENGTH: usize = 200;

#[derive(Clone, Copy, Debug)]
enum DatePiece {
    Literal(char),
    /// One of [`LETTERS`], and how often it is repeated.
    Letter(char, usize),
}

/// A parsed pattern, such as `yyyy-MM-dd`.
#[derive(Clone, Debug)]
pub struct DateFormat(Vec<DatePiece>);

impl Parse for DateFormat {
    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_LENGTH {
            return Err(format!("a format has at most {MAX_PATTERN_LENGTH} characters"));
        }
        let (mut pieces, mut characters, mut is_quoted) = (Vec::new(), text.chars().peekable(), false);
        while let Some(character) = characters.next() {
            match character {
                '\'' if characters.next_if_eq(&'\'').is_some() => pieces.push(DatePiece::Literal('\'')),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted || !character.is_ascii_alphabetic() => pieces.push(DatePiece::Literal(character)),
                _ if LETTERS.contains(character) => {
                    pieces.push(DatePiece::Letter(
                        character,
                        1 + std::iter::from_fn(|| characters.next_if_eq(&character)).count(),
                    ));
                }
                _ => {
                    return Err(format!(
                        "the letter {character} is not supported; use those of {LETTERS}, or put it in quotes"
                    ));
                }
            }
        }
        if is_quoted { Err("a quote is not closed".to_owned()) } else { Ok(Self(pieces)) }
    }
}

impl DatePiece {
    /// Returns `chrono`'s specifier for a piece that is written as a word.
    fn word(self) -> Option<&'static str> {
        match self {
            Self::Letter('G', _) => Some("AD"),
            Self::Letter('M' | 'L', 3) => Some("%b"),
            Self::Letter('M' | 'L', 4..) => Some("%B"),
            Self::Letter('E', ..4) => Some("%a"),
            Self::Letter('E', _) => Some("%A"),
            Self::Letter('a', _) => Some("%p"),
            _ => None,
        }
    }

    fn is_number(self) -> bool {
        self.word().is_none() && matches!(self, Self::Letter(character, _) if !"XZz".contains(character))
    }
}

impl DateFormat {
    /// Formats a time. Returns `None` for one before the year 1, or far beyond any calendar.
    pub fn write(&self, micros: i64) -> Option<String> {
        let time = DateTime::from_timestamp_micros(micros).filter(|time| time.year() > 0)?;
        // As in the United States, a week starts on Sunday, and belongs to the year of its Saturday.
        let weekday = time.weekday().num_days_from_sunday();
        let saturday = time.checked_add_days(chrono::Days::new((6 - weekday).into()))?;
        let text_of = |piece: &DatePiece| {
            let (character, count) = match (*piece, piece.word()) {
                (_, Some(word)) => return time.format(word).to_string(),
                (DatePiece::Literal(character), _) => return character.into(),
                (DatePiece::Letter(character, count), _) => (character, count),
            };
            let number = match character {
                'y' if count == 2 => time.year_ce().1 % 100,
                'y' => time.year_ce().1,
                'Y' if count == 2 => saturday.year_ce().1 % 100,
                'Y' => saturday.year_ce().1,
                'w' => saturday.ordinal0() / 7 + 1,
                'W' => (time.day0() + 6 - weekday) / 7 + 1,
                'D' => time.ordinal(),
                'F' => time.day0() / 7 + 1,
                'u' => time.weekday().number_from_monday(),
                'k' => (time.hour() + 23) % 24 + 1,
                'K' => time.hour() % 12,
                'M' | 'L' => time.month(),
                'd' => time.day(),
                'H' => time.hour(),
                'h' => time.hour12().1,
                'm' => time.minute(),
                's' => time.second(),
                'S' => return format!("{:0<count$.count$}", format!("{:09}", time.nanosecond())),
                'X' => return "Z".to_owned(),
                'Z' => return "+0000".to_owned(),
                _ => return if count < 4 { "UTC" } else { "Coordinated Universal Time" }.to_owned(),
            };
            format!("{number:0count$}")
        };
        Some(self.0.iter().map(text_of).collect())
    }

    /// Parses text into microseconds since 1970. All of the text must match, and no day is carried into the next month.
    pub fn read(&self, mut text: &str) -> Option<i64> {
        let (mut words, mut offset, mut ordinal) = (Parsed::new(), 0, None);
        let has_day = self.0.iter().any(|piece| matches!(piece, DatePiece::Letter('d' | 'D', _)));
        let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut micros] = [1970, 1, 1, 0, 0, 0, 0];
        for (place, piece) in self.0.iter().enumerate() {
            text = match (*piece, piece.word()) {
                (DatePiece::Literal(character), _) => text.strip_prefix(character)?,
                // The long forms read the short ones too.
                (_, Some(word)) => {
                    parse_and_remainder(&mut words, text, StrftimeItems::new(&word.replace('b', "B").replace('a', "A")))
                        .ok()?
                }
                (DatePiece::Letter('X' | 'Z' | 'z', _), _) => read_zone(text, &mut offset)?,
                (DatePiece::Letter(character, count), _) => {
                    // Only the width tells numbers apart that have nothing between them.
                    let max_digits = if self.0.get(place + 1).is_some_and(|next| next.is_number()) { count } else { 9 };
                    let (digits, rest) =
                        text.split_at(text.bytes().take(max_digits).take_while(u8::is_ascii_digit).count());
                    let number: u32 = digits.parse().ok()?;
                    match character {
                        'y' | 'Y' if count <= 2 && digits.len() == 2 => {
                            year = number + if number < 50 { 2000 } else { 1900 }
                        }
                        'y' | 'Y' => year = number,
                        'M' | 'L' => month = number,
                        'D' => ordinal = Some(number),
                        'w' | 'W' | 'F' | 'u' if has_day => {}
                        'w' | 'W' | 'F' | 'u' => return None,
                        'k' => hour = Some(number % 24).filter(|_| number <= 24)?,
                        'd' => day = number,
                        'H' | 'K' => hour = number,
                        'h' => hour = Some(number % 12).filter(|_| number <= 12)?,
                        'm' => minute = number,
                        's' => second = number,
                        _ => micros = format!("{digits:0<6.6}").parse().ok()?,
                    }
                    rest
                }
            };
        }
        let hour = if hour < 12 { hour + 12 * words.hour_div_12().unwrap_or(0) } else { hour };
        let date = match ordinal {
            Some(ordinal) => NaiveDate::from_yo_opt(year.try_into().ok()?, ordinal)?,
            None => NaiveDate::from_ymd_opt(year.try_into().ok()?, words.month().unwrap_or(month), day)?,
        };
        let time = date.and_hms_micro_opt(hour, minute, second, micros).filter(|_| text.is_empty())?;
        Some(time.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000)
    }
}

/// Sets `offset` in seconds, and returns the rest of the text.
fn read_zone<'a>(text: &'a str, offset: &mut i32) -> Option<&'a str> {
    let named = ZONE_NAMES.iter().find_map(|(name, hours)| Some((text.strip_prefix(name)?, *hours)));
    let after_name = named.map(|(rest, _)| rest);
    if let Some((rest, hours)) = named.filter(|(rest, hours)| *hours != 0 || !rest.starts_with(['+', '-'])) {
        *offset = hours * 3600;
        return Some(rest);
    }
    let mut parsed = Parsed::new();
    let rest = parse_and_remainder(&mut parsed, after_name.unwrap_or(text), StrftimeItems::new("%#z")).ok()?;
    *offset = parsed.offset()?;
    Some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::temporal::parse_timestamp;

    #[test]
    fn weeks_and_the_rarer_letters_are_javas() {
        let (micros, format) = (|text| parse_timestamp(text).unwrap().0, |text| DateFormat::parse(text).unwrap());
        let write = |time| format("YYYY ww W D F u k K G LLL").write(micros(time)).unwrap();
        assert_eq!(write("2024-12-29 00:30"), "2025 01 5 364 5 7 24 0 AD Dec");
        assert_eq!(write("2025-03-01 13:00"), "2025 09 1 60 1 6 13 1 AD Mar");
        assert_eq!(format("YYYY-DDD k z").read("2025-060 24 CEST"), Some(micros("2025-02-28 22:00")));
        assert_eq!(format("YYYY-ww").read("2025-09"), None);
    }
}
