//! Names the topic of a table's records.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::config::Parse;
use crate::connector::{Error, Result};
use crate::kafka::{check_topic_name, is_topic_character};
use crate::sql::TableName;

/// Text that may stand in a topic's name.
#[derive(Clone, Debug)]
pub struct TopicText(String);

impl Parse for TopicText {
    fn parse(text: &str) -> Result<Self, String> {
        match text.chars().find(|c| !is_topic_character(*c)) {
            Some(c) => Err(format!("a topic's name cannot hold {c:?}; use letters, digits, '.', '_' and '-'")),
            None => Ok(Self(text.to_owned())),
        }
    }
}

#[derive(Clone, Debug)]
enum Part {
    Text(TopicText),
    Prefix,
    Schema,
    Table,
}

#[derive(Clone, Debug)]
pub struct TopicTemplate(Vec<Part>);

impl Parse for TopicTemplate {
    fn parse(text: &str) -> Result<Self, String> {
        let mut pieces = text.split('$');
        let mut parts = vec![Part::Text(TopicText::parse(pieces.next().unwrap_or_default())?)];
        for piece in pieces {
            let (part, rest) = match piece.split_once('}') {
                Some(("{prefix", rest)) => (Part::Prefix, rest),
                Some(("{schema", rest)) => (Part::Schema, rest),
                Some(("{table", rest)) => (Part::Table, rest),
                _ => return Err(format!("\"${piece}\" is not supported; use ${{prefix}}, ${{schema}} or ${{table}}")),
            };
            parts.extend([part, Part::Text(TopicText::parse(rest)?)]);
        }
        if parts.len() == 1 {
            check_topic_name(text)?;
        }
        Ok(Self(parts))
    }
}

impl TopicTemplate {
    pub fn topic_of(&self, prefix: &TopicText, table: &TableName) -> Result<Arc<str>> {
        let text = |part: &Part| match part {
            Part::Text(text) => text.0.clone(),
            Part::Prefix => prefix.0.clone(),
            Part::Schema => legal(table.schema.as_deref().unwrap_or("main")),
            Part::Table => legal(&table.name),
        };
        let topic: String = self.0.iter().map(text).collect();
        check_topic_name(&topic)
            .map_err(|reason| Error::setup(format!("the topic for {table}: {reason}; correct the setting topic")))?;
        Ok(topic.into())
    }
}

/// `_` takes the place of what a topic's name cannot hold, and a hash keeps such names apart.
fn legal(name: &str) -> String {
    if name.chars().all(is_topic_character) {
        return name.to_owned();
    }
    let letters: String = name.chars().map(|c| if is_topic_character(c) { c } else { '_' }).collect();
    format!("{letters}_{:08x}", xxh3_64(name.as_bytes()) as u32)
}
