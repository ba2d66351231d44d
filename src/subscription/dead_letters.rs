//! The opaque exceptions table: whole records, byte for byte, with their errors.

use serde_json::json;

use super::settings::Config;
use crate::connector::{Error, Partition, Result, SinkRecord};
use crate::record::verbatim::Stored;
use crate::record::{Field, Type, Value, temporal};
use crate::sql::ddl::{ensure_table, short_text};
use crate::sql::{Column, OnConflict, Session, Table, fit, rows};

const MOST_ERROR_CHARACTERS: u32 = 4000;

/// The first seven are the columns of TIBCO's Adapter for Database.
fn fields() -> Vec<Field> {
    let optional = |name, ty| Field::new(name, ty, true);
    vec![
        short_text("adb_trackingid", 40, false),
        short_text("adb_error_text", MOST_ERROR_CHARACTERS, true),
        optional("adb_error_time", Type::Instant),
        optional("adb_msg", Type::Bytes),
        short_text("adb_subtab", 1000, true),
        short_text("adb_subject", 255, true),
        optional("adb_transport", Type::Int32),
        short_text("connector", 200, true),
        short_text("kafka_topic", 249, true),
        optional("kafka_partition", Type::Int32),
        optional("kafka_offset", Type::Int64),
        optional("kafka_timestamp", Type::Int64),
        optional("kafka_key", Type::Bytes),
        optional("kafka_headers", Type::Text),
    ]
}

pub struct DeadLetter<'a> {
    pub partition: &'a Partition,
    pub record: &'a SinkRecord,
    pub table: String,
    pub error: &'a Error,
}

impl DeadLetter<'_> {
    fn describe(&self) -> String {
        format!("the record at offset {} of {} cannot be applied ({})", self.record.offset, self.partition, self.error)
    }
}

pub struct DeadLetters {
    connector: String,
    /// None if the user has turned the table off.
    opaque: Option<(Table, Vec<Column>)>,
}

impl DeadLetters {
    pub async fn open(session: &mut Session, config: &Config, connector: &str) -> Result<Self> {
        let mut letters = Self { connector: connector.to_owned(), opaque: None };
        if let Some(name) = &config.settings.opaque_table {
            let fields = fields();
            let table = ensure_table(session, name, &fields, &["adb_trackingid"]).await?;
            let lacks = |field: &Field| {
                Error::setup(format!(
                    "{} has no column {}; add it, or set opaque.exceptions.table to a new name",
                    table.name, field.name
                ))
            };
            let columns = fields
                .iter()
                .map(|field| table.column(&field.name).cloned().ok_or_else(|| lacks(field)))
                .collect::<Result<_>>()?;
            letters.opaque = Some((table, columns));
        }
        Ok(letters)
    }

    /// An error is never of the record class: with nowhere to keep a record, the task must stop at it.
    pub async fn write(&self, session: &mut Session, letters: &[DeadLetter<'_>]) -> Result<()> {
        let Some(first) = letters.first() else { return Ok(()) };
        let Some((table, columns)) = &self.opaque else {
            return Err(Error::setup(format!(
                "{}; mend the target, or set opaque.exceptions.table to keep it and go on",
                first.describe()
            )));
        };
        let write = async {
            let fitted = |letter| {
                self.row(letter)
                    .into_iter()
                    .zip(columns)
                    .map(|(value, column)| fit(session.dialect, value, &column.kind.ty, column))
                    .collect()
            };
            let values: Vec<Vec<Value>> = letters.iter().map(fitted).collect::<Result<_, _>>().map_err(Error::setup)?;
            rows::insert(
                session,
                table,
                columns,
                &values.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                OnConflict::Fail,
            )
            .await
        };
        write.await.map_err(|error| {
            error.blaming_no_record().context(format_args!(
                "{}, and the exceptions table {} does not take it",
                first.describe(),
                table.name
            ))
        })
    }

    fn row(&self, DeadLetter { partition, record, table, error }: &DeadLetter) -> Vec<Value> {
        let bytes = |bytes: &Option<Vec<u8>>| bytes.clone().map_or(Value::Null, Value::Bytes);
        let readable = |bytes: &[u8]| {
            std::str::from_utf8(bytes)
                .map_or_else(|_| Stored::Hex(hex::encode(bytes)), |text| Stored::Text(text.to_owned()))
        };
        let headers: Vec<_> = record
            .headers
            .iter()
            .map(|header| json!({"name": readable(&header.name), "value": header.value.as_deref().map(readable)}))
            .collect();
        // PostgreSQL's text cannot hold NUL, and an error may quote a value that has one.
        let reason: String = error.message.replace('\0', "\\0").chars().take(MOST_ERROR_CHARACTERS as usize).collect();
        vec![
            uuid::Uuid::new_v4().to_string().into(),
            reason.into(),
            Value::Instant(temporal::now_micros()),
            bytes(&record.value),
            table.as_str().into(),
            (*partition.topic).into(),
            Value::Int(0),
            self.connector.as_str().into(),
            (*partition.topic).into(),
            Value::Int(partition.number.into()),
            record.offset.into(),
            record.timestamp_ms.into(),
            bytes(&record.key),
            json!(headers).to_string().into(),
        ]
    }
}
