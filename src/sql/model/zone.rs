//! The time zone of a database's times that have none.
//!
//! As in JDBC, a time in the hour that a change of clocks repeats is its second occurrence, and one in the skipped hour
//! is read as if the clocks had not changed yet.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::config::Parse;
use crate::record::temporal::{self, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::record::{Field, Type, Value};

/// The value of `db.timezone`.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

impl Parse for Zone {
    fn parse(text: &str) -> Result<Self, String> {
        let offset = ["GMT", "UTC"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
        // Java lets the hour have one digit.
        let has_short_hour = offset.len() == 2 || offset.find(':') == Some(2);
        let padded = offset.split_at_checked(1).filter(|_| has_short_hour).map(|(sign, rest)| format!("{sign}0{rest}"));
        let fixed = temporal::parse_offset(padded.as_deref().unwrap_or(offset))
            .and_then(|micros| Offset::from_seconds((micros / MICROS_PER_SECOND) as i32).ok());
        let zone = fixed.map(TimeZone::fixed).or_else(|| TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()));
        zone.map(Self)
            .ok_or_else(|| format!("{text:?} is not a time zone; use a name such as Europe/Berlin, or +02:00"))
    }
}

/// A time beyond the library's years has the offset of the nearest one within them.
fn moment(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

fn micros_of(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * MICROS_PER_SECOND
}

impl Zone {
    pub const UTC: Self = Self(TimeZone::UTC);

    /// Returns by how many microseconds the zone's clocks are ahead of UTC.
    pub fn offset_at(&self, instant: i64) -> i64 {
        micros_of(self.0.to_offset(moment(instant)))
    }

    pub fn to_wall(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_at(instant))
    }

    pub fn to_instant(&self, wall: i64) -> i64 {
        let offset = match self.0.to_ambiguous_timestamp(Offset::UTC.to_datetime(moment(wall))).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } => before,
            AmbiguousOffset::Fold { after, .. } => after,
        };
        wall.saturating_sub(micros_of(offset))
    }

    /// Returns a wall-clock time that the clocks will not go back behind after `instant`.
    pub fn settled_at(&self, instant: i64) -> i64 {
        let set_back = self.offset_at(instant) - self.offset_at(instant.saturating_add(MICROS_PER_DAY));
        let is_repeated = set_back > 0 && self.offset_at(instant.saturating_add(set_back)) < self.offset_at(instant);
        self.to_wall(instant) - if is_repeated { set_back } else { 0 }
    }

    /// Turns each time without a zone into an instant, or the reverse, where `ty` has the other kind.
    pub fn adapt(&self, value: &mut Value, ty: &Type) {
        match (&mut *value, ty) {
            (Value::Timestamp(wall), Type::Instant) => *value = Value::Instant(self.to_instant(*wall)),
            (Value::Instant(instant), Type::Timestamp) => *value = Value::Timestamp(self.to_wall(*instant)),
            (Value::Text(text), Type::Timestamp | Type::Instant) => match (temporal::parse_timestamp(text), ty) {
                (Some((wall, None)), Type::Instant) => *value = Value::Instant(self.to_instant(wall)),
                (Some((wall, Some(ahead))), Type::Timestamp) => {
                    *value = Value::Timestamp(self.to_wall(wall.saturating_sub(ahead)))
                }
                _ => {}
            },
            (Value::Verbatim(verbatim), _) => self.adapt(&mut verbatim.typed, ty),
            (Value::Array(items), Type::Array(item_type)) => {
                for item in items {
                    let is_nested = matches!(item, Value::Array(_)) && !matches!(**item_type, Type::Array(_));
                    self.adapt(item, if is_nested { ty } else { item_type });
                }
            }
            (Value::Row(row), Type::Row(schema)) => {
                row.schema = schema.clone();
                self.adapt_all(&mut row.values, &schema.fields);
            }
            _ => {}
        }
    }

    pub fn adapt_all(&self, values: &mut [Value], fields: &[Field]) {
        for (value, field) in values.iter_mut().zip(fields) {
            self.adapt(value, &field.ty);
        }
    }

    /// Makes the fields of times without a zone hold instants. A key stays as it is, since two of its times could
    /// become one instant.
    pub fn make_instants(fields: &mut [Field]) {
        fn of_instants(ty: &Type) -> Type {
            match ty {
                Type::Timestamp => Type::Instant,
                Type::Array(item) => Type::Array(Box::new(of_instants(item))),
                Type::Row(schema) => {
                    let mut fields = schema.fields.clone();
                    Zone::make_instants(&mut fields);
                    Type::Row(Arc::new(crate::record::Schema { name: schema.name.clone(), fields }))
                }
                other => other.clone(),
            }
        }
        for field in
            fields.iter_mut().filter(|field| field.origin.as_ref().is_none_or(|origin| origin.key_position.is_none()))
        {
            field.ty = of_instants(&field.ty);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shifted(zone: &str, shift: fn(&Zone, i64) -> i64, time: &str) -> String {
        Value::Timestamp(shift(&Zone::parse(zone).unwrap(), temporal::parse_timestamp(time).unwrap().0)).into_text()
    }

    #[test]
    fn zones_are_named_as_in_java() {
        for zone in ["Asia/Tokyo", "GMT+9", "GMT+9:00", "UTC+09:00", "+09:00", "+0900", "Etc/GMT-9"] {
            assert_eq!(shifted(zone, Zone::to_wall, "2025-01-01 00:00"), "2025-01-01 09:00:00", "{zone}");
        }
        for zone in ["UTC", "GMT", "Z", "Etc/UTC"] {
            assert_eq!(shifted(zone, Zone::to_wall, "2025-01-01 00:00"), "2025-01-01 00:00:00", "{zone}");
        }
        assert!(["Tokyo", "+25:00", "é", "../zoneinfo/UTC"].iter().all(|zone| Zone::parse(zone).is_err()));
    }

    #[test]
    fn text_for_a_column_of_times_is_shifted_like_a_time() {
        let adapted = |text: &str, ty| {
            let mut value = Value::from(text);
            Zone::parse("+02:00").unwrap().adapt(&mut value, &ty);
            value
        };
        assert_eq!(adapted("1970-01-01T00:00:00+02:00", Type::Timestamp), Value::Timestamp(0));
        assert_eq!(adapted("1970-01-01T02:00:00", Type::Instant), Value::Instant(0));
        assert_eq!(adapted("1970-01-01T00:00:00Z", Type::Text), "1970-01-01T00:00:00Z".into());
    }

    #[test]
    fn the_skipped_and_the_repeated_hour() {
        let instant = |wall| shifted("Europe/Berlin", Zone::to_instant, wall);
        assert_eq!(
            [instant("2025-03-30 02:30"), instant("2025-10-26 02:30")],
            ["2025-03-30 01:30:00", "2025-10-26 01:30:00"]
        );
        let settled =
            |clock| shifted("Europe/Berlin", Zone::settled_at, &format!("2025-10-{clock}"))[11..16].to_owned();
        assert_eq!(["25 23:59", "26 00:00", "26 00:59", "26 01:00"].map(settled), ["01:59", "01:00", "01:59", "02:00"]);
    }
}
