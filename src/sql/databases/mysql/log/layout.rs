//! Reads the columns that a table was logged with from its table map, and then its rows.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use mysql_async::binlog::events::{OptionalMetadataField as Metadata, RowsEventData, TableMapEvent};
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType;
use mysql_common::binlog::misc::time_from_packed;
use mysql_common::io::ParseBuf;

use super::values::{Charset, LoggedColumn};
use crate::record::{Type, Value};
use crate::sql::databases::mysql::family::{Family, family};
use crate::sql::databases::mysql::types::{self, ColumnTraits};
use crate::sql::{Cell, Column, FollowedTable, RowChange, RowImage, RowLayout, adb};

/// The columns that a server adds for an index on an expression or on a hash, and shows to nobody.
const INTERNAL_PREFIXES: [&str; 2] = ["!hidden!", "DB_ROW_HASH_"];

/// How the rows of one table are logged.
pub struct MappedTable {
    pub layout: Arc<RowLayout>,
    /// Each logged column, with its place in the layout if it has one.
    logged: Vec<(LoggedColumn, Option<usize>)>,
}

/// What differs between servers in reading a table map.
pub struct MapReader {
    pub is_mariadb: bool,
    /// The character set of each collation, by its id.
    pub charsets: HashMap<u16, Charset>,
}

fn damaged(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_owned())
}

impl MapReader {
    /// Returns `None` if the map has no names of columns.
    pub fn read(&self, map: &TableMapEvent, table: usize, followed: &FollowedTable) -> io::Result<Option<MappedTable>> {
        let (mut logged, mut columns) = (Vec::new(), Vec::new());
        for one in self.columns(map)? {
            if one.name.is_empty() {
                return Ok(None);
            }
            let is_shown = !INTERNAL_PREFIXES.iter().any(|prefix| one.name.starts_with(prefix));
            let place = is_shown.then_some(columns.len());
            if is_shown {
                let derived = types::column(one.name.clone(), &sql_type(&one), &ColumnTraits::default());
                let present = followed.table.columns.iter().find(|column| column.name == one.name);
                columns.push(present.filter(|present| is_same_type(present, &derived)).cloned().unwrap_or(derived));
            }
            logged.push((one, place));
        }
        Ok(Some(MappedTable { layout: Arc::new(RowLayout { table, columns }), logged }))
    }

    /// Whether the table is one that a source's triggers fill. No pattern selects such a table.
    pub fn is_of_publishing_table(&self, map: &TableMapEvent) -> bool {
        self.columns(map).is_ok_and(|columns| columns.iter().any(|column| column.name == adb::SHAPE))
    }

    fn columns(&self, map: &TableMapEvent) -> io::Result<Vec<LoggedColumn>> {
        use ColumnType::*;
        let mut columns = Vec::new();
        for place in 0..map.columns_count() as usize {
            columns.push(LoggedColumn {
                name: String::new(),
                ty: map.get_column_type(place).ok().flatten().ok_or_else(|| damaged("a column has an unknown type"))?,
                metadata: map.get_column_metadata(place).unwrap_or_default().to_vec(),
                is_unsigned: false,
                charset: Charset::Binary,
                labels: Vec::new(),
            });
        }
        // Each list of the metadata has an entry only for the columns of some types.
        let has_charset = |ty: ColumnType| {
            ty.is_character_type() || ty == MYSQL_TYPE_VECTOR || self.is_mariadb && ty == MYSQL_TYPE_GEOMETRY
        };
        let is_choice = |ty: ColumnType| ty.is_enum_or_set_type();
        let mut labels: Vec<(usize, Vec<Vec<u8>>)> = Vec::new();
        for field in map.iter_optional_meta() {
            let field = field?;
            let is_listed = |ty: ColumnType| match &field {
                Metadata::Signedness(_) => ty.is_numeric_type(),
                Metadata::DefaultCharset(_) | Metadata::ColumnCharset(_) => has_charset(ty),
                Metadata::EnumAndSetDefaultCharset(_) | Metadata::EnumAndSetColumnCharset(_) => is_choice(ty),
                Metadata::EnumStrValue(_) => ty == MYSQL_TYPE_ENUM,
                Metadata::SetStrValue(_) => ty == MYSQL_TYPE_SET,
                _ => true,
            };
            let places = Vec::from_iter((0..columns.len()).filter(|place| is_listed(columns[*place].ty)));
            let charset = |id: u16| self.charsets.get(&id).copied().unwrap_or(Charset::Other);
            match &field {
                Metadata::Signedness(flags) => {
                    for (place, flag) in places.iter().zip(flags.iter()) {
                        columns[*place].is_unsigned = *flag;
                    }
                }
                Metadata::DefaultCharset(charsets) | Metadata::EnumAndSetDefaultCharset(charsets) => {
                    for place in &places {
                        columns[*place].charset = charset(charsets.default_charset());
                    }
                    for other in charsets.iter_non_default() {
                        let other = other?;
                        let place = places
                            .get(other.column_index() as usize)
                            .ok_or_else(|| damaged("a collation has no column"))?;
                        columns[*place].charset = charset(other.charset());
                    }
                }
                Metadata::ColumnCharset(charsets) | Metadata::EnumAndSetColumnCharset(charsets) => {
                    for (place, id) in places.iter().zip(charsets.iter_charsets()) {
                        columns[*place].charset = charset(id?);
                    }
                }
                Metadata::ColumnName(names) => {
                    for (column, name) in columns.iter_mut().zip(names.iter_names()) {
                        column.name = name?.name().into_owned();
                    }
                }
                Metadata::EnumStrValue(lists) => {
                    for (place, list) in places.iter().zip(lists.iter_values()) {
                        labels.push((*place, list?.values().iter().map(|label| label.value_raw().to_vec()).collect()));
                    }
                }
                Metadata::SetStrValue(lists) => {
                    for (place, list) in places.iter().zip(lists.iter_values()) {
                        labels.push((*place, list?.values().iter().map(|label| label.value_raw().to_vec()).collect()));
                    }
                }
                _ => {}
            }
        }
        for (place, list) in labels {
            let column = &mut columns[place];
            column.labels = list.into_iter().map(|label| column.charset.decode(label)).collect();
        }
        Ok(columns)
    }
}

/// Returns as much of the column's SQL type as decides how its values are published.
fn sql_type(column: &LoggedColumn) -> String {
    use ColumnType::*;
    let (first, second) = (column.metadata_at(0), column.metadata_at(1));
    let integer = |name: &str| format!("{name}{}", if column.is_unsigned { " unsigned" } else { "" });
    match column.ty {
        MYSQL_TYPE_TINY => integer("tinyint"),
        MYSQL_TYPE_SHORT => integer("smallint"),
        MYSQL_TYPE_INT24 => integer("mediumint"),
        MYSQL_TYPE_LONG => integer("int"),
        MYSQL_TYPE_LONGLONG => integer("bigint"),
        MYSQL_TYPE_YEAR => "year".to_owned(),
        MYSQL_TYPE_NEWDECIMAL => format!("decimal({first},{second})"),
        MYSQL_TYPE_FLOAT => "float".to_owned(),
        MYSQL_TYPE_DOUBLE => "double".to_owned(),
        MYSQL_TYPE_BIT => format!("bit({})", second * 8 + first),
        MYSQL_TYPE_NEWDATE => "date".to_owned(),
        MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => format!("time({first})"),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => format!("datetime({first})"),
        MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => format!("timestamp({first})"),
        MYSQL_TYPE_JSON => "json".to_owned(),
        MYSQL_TYPE_GEOMETRY => "geometry".to_owned(),
        MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => "longtext".to_owned(),
        _ if column.charset == Charset::Binary => "longblob".to_owned(),
        _ => "longtext".to_owned(),
    }
}

/// The binlog has a boolean as a number, MariaDB's JSON as text, and its uuids and addresses as bytes.
fn is_same_type(present: &Column, derived: &Column) -> bool {
    match (&present.kind.ty, &derived.kind.ty) {
        (Type::Boolean, Type::Int8 | Type::Int16) | (Type::Json, Type::Text) => true,
        (_, Type::Bytes) if family(&present.kind) == Family::Other => true,
        (one, other) if family(&derived.kind) == Family::Bit => {
            one == other && present.kind.length == derived.kind.length
        }
        (one, other) => one == other,
    }
}

impl MappedTable {
    pub fn rows(&self, event: &RowsEventData) -> io::Result<Vec<RowChange>> {
        let [before, after] = [event.columns_before_image(), event.columns_after_image()].map(|bits| {
            bits.map(|bits| Vec::from_iter(bits.iter_ones().take_while(|place| *place < self.logged.len())))
        });
        let is_partial = matches!(event, RowsEventData::PartialUpdateRowsEvent(_));
        let (mut data, mut changes) = (ParseBuf(event.rows_data()), Vec::new());
        while !data.is_empty() {
            let length = data.len();
            let before = before.as_ref().map(|present| self.image(&mut data, present, &[])).transpose()?;
            let differences = if is_partial { self.partial_columns(&mut data)? } else { Vec::new() };
            let after = after.as_ref().map(|present| self.image(&mut data, present, &differences)).transpose()?;
            if data.len() == length {
                return Err(damaged("a row has no columns"));
            }
            changes.push(RowChange { before, after });
        }
        Ok(changes)
    }

    /// Reads which JSON columns an update has only as differences.
    fn partial_columns(&self, data: &mut ParseBuf) -> io::Result<Vec<usize>> {
        if data.checked_eat_lenenc_int().ok_or_else(|| damaged("a row is cut short"))? & 1 == 0 {
            return Ok(Vec::new());
        }
        let json = Vec::from_iter(
            (0..self.logged.len()).filter(|place| self.logged[*place].0.ty == ColumnType::MYSQL_TYPE_JSON),
        );
        let bits: &[u8] = data.parse(json.len().div_ceil(8))?;
        Ok(json.into_iter().enumerate().filter(|(bit, _)| is_set(bits, *bit)).map(|(_, place)| place).collect())
    }

    /// An update's image that lacks a column has left it as it was. One that has only differences has changed it.
    fn image<'a>(&'a self, data: &mut ParseBuf<'a>, present: &[usize], differences: &[usize]) -> io::Result<RowImage> {
        let nulls: &[u8] = data.parse(present.len().div_ceil(8))?;
        let mut image: RowImage = vec![Cell::Unchanged; self.layout.columns.len()];
        for (bit, index) in present.iter().enumerate() {
            let (column, place) = &self.logged[*index];
            let context = (column.ty, &column.metadata[..], column.is_unsigned, differences.contains(index));
            let logged = match column.ty {
                _ if is_set(nulls, bit) => None,
                ColumnType::MYSQL_TYPE_TIME2 => Some(read_time(data, column.metadata_at(0))?),
                _ => Some(data.parse::<BinlogValue>(context)?),
            };
            if let Some(place) = place {
                let value =
                    logged.map_or(Some(Value::Null), |logged| column.value(logged, &self.layout.columns[*place]));
                image[*place] = value.map_or(Cell::Unknown, Cell::Known);
            }
        }
        Ok(image)
    }
}

/// Reads a TIME that has this many digits of a fraction. The driver's own reader overflows on a negative one.
fn read_time(data: &mut ParseBuf, digits: usize) -> io::Result<BinlogValue<'static>> {
    let fraction_bytes = digits.min(6).div_ceil(2);
    let bytes: &[u8] = data.parse(3 + fraction_bytes)?;
    let signed = bytes.iter().fold(0, |number, byte| number << 8 | i64::from(*byte)) - (1 << (bytes.len() * 8 - 1));
    let (whole, fraction) = (signed.abs() >> (fraction_bytes * 8), signed.abs() % (1 << (fraction_bytes * 8)));
    let micros = fraction * 100_i64.pow(3 - fraction_bytes as u32);
    Ok(BinlogValue::Value(time_from_packed(signed.signum() * (whole << 24 | micros))))
}

fn is_set(bits: &[u8], bit: usize) -> bool {
    bits[bit / 8] >> (bit % 8) & 1 == 1
}
