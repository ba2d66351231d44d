//! Reads and writes a cursor in the form in which the JDBC sources store it.

use serde_json::{Value as Json, json};

use super::settings::SourceSettings;
use crate::connector::{Error, Result, SourceOffset};
use crate::record::verbatim::Stored;
use crate::record::{Value, temporal};
use crate::sql::{Table, Zone};

/// Only rowferry writes this member. SQLite compares times as text, and SQL Server has digits below the microsecond,
/// so for them the cursor must keep the table's own spelling.
const SPELLING: &str = "timestamp_text";
/// Only rowferry writes this too: by how many seconds the table's time was ahead of the offset's. With it the cursor stays
/// where it is when `db.timezone` is changed, and in the hour that a zone skips.
const AHEAD: &str = "timestamp_zone_seconds";

/// Finds the stored offset of a table or of the query. JDBC drivers differ in whether a name starts with the
/// database's, so after an upgrade there may be two, of which the further one is in use.
pub fn find<'a>(table: &Table, offsets: &'a [SourceOffset]) -> Option<&'a SourceOffset> {
    if table.query.is_some() {
        return offsets.iter().find(|offset| offset.partition == partition(table));
    }
    let name = table.name.to_string();
    let is_current = |offset: &&SourceOffset| {
        let stored = offset.partition["table"].as_str().filter(|_| !offset.partition["protocol"].is_null());
        stored.is_some_and(|stored| {
            stored == name || stored.strip_suffix(&name).is_some_and(|catalog| catalog.ends_with('.'))
        })
    };
    offsets
        .iter()
        .filter(is_current)
        .max_by_key(|offset| ["timestamp", "timestamp_nanos", "incrementing"].map(|name| offset.value[name].as_i64()))
        .or_else(|| offsets.iter().find(|offset| offset.partition == json!({"table": table.name.name})))
}

pub fn partition(table: &Table) -> Json {
    match table.query {
        Some(_) => json!({"query": "query"}),
        None => json!({"protocol": "1", "table": table.name.to_string()}),
    }
}

/// Returns the timestamp and then the id, as far as the mode has them. What the offset lacks has the JDBC sources'
/// default.
pub fn read(settings: &SourceSettings, offset: &SourceOffset, zone: &Zone) -> Result<Vec<Stored>> {
    let unreadable = |name: &str| {
        Error::setup(format!("the stored offset of {} has no usable {name}; set it again", offset.partition))
    };
    let number = |name: &str| match &offset.value[name] {
        Json::Null => Ok(None),
        json => json.as_i64().or_else(|| json.as_str()?.trim().parse().ok()).map(Some).ok_or_else(|| unreadable(name)),
    };
    if number("timestamp")?.or(number("incrementing")?).is_none() {
        return Err(unreadable("timestamp or incrementing"));
    }
    let mut cursor = Vec::new();
    if settings.properties.mode.has_time() {
        let millis = number("timestamp")?.unwrap_or(0);
        // The nanoseconds are the whole fraction of the second.
        let fraction = number("timestamp_nanos")?
            .map_or(millis.rem_euclid(1000) * 1000, |nanos| nanos.rem_euclid(1_000_000_000) / 1000);
        let micros = millis
            .div_euclid(1000)
            .checked_mul(temporal::MICROS_PER_SECOND)
            .and_then(|whole| whole.checked_add(fraction));
        let micros = micros.ok_or_else(|| unreadable("timestamp"))?;
        let ahead = number(AHEAD)?.map(|seconds| seconds.saturating_mul(temporal::MICROS_PER_SECOND));
        let wall = micros.saturating_add(ahead.unwrap_or_else(|| zone.offset_at(micros)));
        let spelling = offset.value[SPELLING].as_str().filter(|text| micros_of(text) == Some(wall));
        cursor.push(Stored::Text(spelling.map_or_else(|| Value::Timestamp(wall).into_text(), str::to_owned)));
    }
    if settings.properties.mode.increments() {
        cursor.push(Stored::Int(number("incrementing")?.unwrap_or(-1)));
    }
    Ok(cursor)
}

fn micros_of(text: &str) -> Option<i64> {
    Value::Text(temporal::split_below_micros(text).0).as_micros()
}

pub fn write(settings: &SourceSettings, cursor: &[Stored], zone: &Zone, keeps_spelling: bool) -> Result<Json> {
    let mut values = cursor.iter().cloned().filter_map(Stored::into_value);
    let unfit = |what: &str, value: Value| {
        Error::setup(format!(
            "the cursor column holds {:?}, which is not {what}; choose another column, or correct that row",
            value.to_text()
        ))
    };
    let mut offset = json!({});
    if let Some(time) = settings.properties.mode.has_time().then(|| values.next()).flatten() {
        let day = || i64::from(temporal::parse_date(time.as_str()?)?).checked_mul(temporal::MICROS_PER_DAY);
        let wall = micros_of(&time.to_text()).or_else(day).ok_or_else(|| unfit("a time", time.clone()))?;
        let micros = zone.to_instant(wall);
        offset["timestamp_nanos"] = (micros.rem_euclid(temporal::MICROS_PER_SECOND) * 1000).into();
        offset["timestamp"] = micros.div_euclid(1000).into();
        offset[AHEAD] = ((wall - micros) / temporal::MICROS_PER_SECOND).into();
        if keeps_spelling || time.as_micros().is_none() {
            offset[SPELLING] = time.into_text().into();
        }
    }
    if let Some(id) = values.next() {
        offset["incrementing"] = id.as_whole_number().ok_or_else(|| unfit("a 64-bit whole number", id))?.into();
    }
    Ok(offset)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::TableName;

    #[test]
    fn of_two_offsets_for_one_table_the_further_counts() {
        let name = TableName { schema: Some("public".to_owned()), name: "job".to_owned() };
        let table = Table { query: None, ..Table::of_query(name, String::new(), Vec::new()) };
        let offset = |table: &str, id: i64| SourceOffset {
            partition: json!({"protocol": "1", "table": table}),
            value: json!({"incrementing": id}),
        };
        let offsets = [offset("public.job", 3), offset("shop.public.job", 9), offset("public.other_job", 20)];
        assert_eq!(find(&table, &offsets), Some(&offsets[1]));
    }
}
