//! A record for the dead letter topic, as Kafka Connect writes it.

use std::sync::Arc;

use super::notes::{MOST_ERROR_CHARACTERS, NewLetter};
use crate::connector::{Fault, Message};
use crate::record::Header;
use crate::subscription::shared::Shared;

const PREFIX: &str = "__connect.errors.";

pub fn message(shared: &Shared, topic: &Arc<str>, letter: &NewLetter) -> Message {
    let (record, partition, fault) = (&letter.change.record, &letter.change.partition, letter.error.fault);
    let mut headers = record.headers.to_vec();
    if shared.config.errors.adds_headers {
        let error: String = letter.error.message.chars().take(MOST_ERROR_CHARACTERS as usize).collect();
        let (stage, class) = match fault {
            Fault::Undecodable | Fault::UnknownSchema if error.starts_with("the key") => ("KEY_CONVERTER", "Converter"),
            Fault::Undecodable | Fault::UnknownSchema => ("VALUE_CONVERTER", "Converter"),
            _ if record.decoded.is_err() => ("TRANSFORMATION", "Transformation"),
            _ => ("TASK_PUT", crate::subscription::PLUGIN.class),
        };
        let context = [
            ("topic", partition.topic.to_string()),
            ("partition", partition.number.to_string()),
            ("offset", record.offset.to_string()),
            ("connector.name", shared.connector.clone()),
            ("task.id", shared.task.to_string()),
            ("stage", stage.to_owned()),
            ("class.name", class.to_owned()),
            ("exception.class.name", format!("{fault:?}")),
            ("exception.stacktrace", format!("{fault:?}: {error}")),
            ("exception.message", error),
        ];
        headers.extend(context.map(|(name, value)| Header::new(&format!("{PREFIX}{name}"), value)));
    }
    Message { topic: topic.clone(), key: record.key.clone(), value: record.value.clone(), headers }
}
