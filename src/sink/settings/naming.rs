//! The settings that say which table a topic goes to, and which column a field.

use crate::config::{Parse, split_list};
use crate::connector::TopicName;
use crate::sql::{Identifier, TableRef};

/// A table's name, with variables in it.
#[derive(Clone, Debug)]
pub struct TableFormat<const OF_TABLE: bool = false>(TableRef);

const TOPIC: &str = "${topic}";
const TABLE: &str = "${table}";
const SOURCE_SCHEMA: &str = "${source.schema}";
const SOURCE_TABLE: &str = "${source.table}";

/// The name of a table that goes with the target table, and may be named after it.
pub type CompanionFormat = TableFormat<true>;

impl<const OF_TABLE: bool> Parse for TableFormat<OF_TABLE> {
    fn parse(text: &str) -> Result<Self, String> {
        let variables = if OF_TABLE { &[TABLE][..] } else { &[TOPIC, SOURCE_SCHEMA, SOURCE_TABLE] };
        if variables.iter().fold(text.to_owned(), |rest, variable| rest.replace(variable, "")).contains("${") {
            return Err(format!("{text:?} has an unknown variable; use {}", variables.join(" or ")));
        }
        // The dot within a variable's name does not end a schema's name.
        let hidden = text.replace("${source.", "${source_");
        let mut format = Self(TableRef::parse(&hidden).map_err(|reason| reason.replace("${source_", "${source."))?);
        format.0 = format.filled("${source_", "${source.");
        Ok(format)
    }
}

impl<const OF_TABLE: bool> TableFormat<OF_TABLE> {
    fn filled(&self, variable: &str, value: &str) -> TableRef {
        let fill = |part: &Identifier| Identifier { text: part.text.replace(variable, value), quoted: part.quoted };
        TableRef { schema: self.0.schema.as_ref().map(fill), name: fill(&self.0.name) }
    }

    pub fn is_fixed(&self) -> bool {
        !self.0.to_string().contains("${")
    }
}

impl TableFormat {
    pub fn table_of(&self, topic: &str, dots: Dots) -> TableRef {
        let mut parts = topic.rsplit('.');
        let format = Self(self.filled(SOURCE_TABLE, parts.next().unwrap_or_default()));
        let mut format = Self(format.filled(SOURCE_SCHEMA, parts.next().unwrap_or_default()));
        format.0.schema.take_if(|schema| schema.text.is_empty());
        format.with_topic(topic, dots)
    }

    fn with_topic(&self, topic: &str, dots: Dots) -> TableRef {
        match dots {
            Dots::AreUnderscores => self.filled(TOPIC, &topic.replace('.', "_")),
            Dots::NameSchema => {
                let TableRef { schema, name } = self.filled(TOPIC, topic);
                let mut parts = name.text.rsplit('.').map(|text| Identifier { text: text.to_owned(), ..name.clone() });
                TableRef { name: parts.next().unwrap_or_else(|| name.clone()), schema: parts.next().or(schema) }
            }
            Dots::AndOtherMarksAreUnderscores => TableRef::bare(
                &self.filled(TOPIC, topic).to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
            ),
        }
    }
}

/// Returns the table that a `SubscriptionSink` with this `table.name.format` writes a topic to.
pub fn table_of_topic(format: &str, topic: &str) -> Option<TableRef> {
    <TableFormat>::parse(format).ok().map(|format| format.table_of(topic, Dots::default()))
}

/// How names are made from topics and fields. Other connectors' classes depart from the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Naming {
    pub dots: Dots,
    /// Whether a table's name keeps its letter case though it is not in quotes.
    pub quotes_tables: bool,
    /// Whether a new column's name does not keep its letter case, where the database folds names.
    pub folds_new_columns: bool,
    /// Whether `${source.schema}` and `${source.table}` come from each envelope, and not from the topic's name.
    pub follows_source: bool,
}

impl Naming {
    pub fn keeping_case(keeps_case: bool) -> Self {
        Self { quotes_tables: keeps_case, folds_new_columns: !keeps_case, ..Self::default() }
    }
}

/// What the dots in a topic's name become in a table's name.
#[derive(Clone, Copy, Debug, Default)]
pub enum Dots {
    #[default]
    AreUnderscores,
    /// The last part is the table, and the one before it the schema.
    NameSchema,
    AndOtherMarksAreUnderscores,
}

impl CompanionFormat {
    pub fn beside(&self, table: &str) -> TableRef {
        self.filled(TABLE, table)
    }
}

/// One entry of `topics.to.tables.mapping`, written `topic:table`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub topic: TopicName,
    pub table: TableRef,
}

impl Parse for Mapping {
    fn parse(text: &str) -> Result<Self, String> {
        let (topic, table) = pair(text, "topic:table")?;
        Ok(Self { topic: TopicName::parse(topic)?, table: TableRef::parse(table)? })
    }
}

/// One entry of `fields.rename`, written `field:column`.
#[derive(Clone, Debug)]
pub struct Rename {
    pub field: Identifier,
    pub column: Identifier,
}

impl Parse for Rename {
    fn parse(text: &str) -> Result<Self, String> {
        let (field, column) = pair(text, "field:column")?;
        Ok(Self { field: Identifier::parse(field)?, column: Identifier::parse(column)? })
    }
}

fn pair<'a>(text: &'a str, form: &str) -> Result<(&'a str, &'a str), String> {
    match split_list(text, ':').collect::<Vec<_>>()[..] {
        [left, right] => Ok((left, right)),
        _ => Err(format!("{text:?} is not {form}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_parts_of_a_topic_name_its_source() {
        let table = |format, topic| <TableFormat>::parse(format).unwrap().table_of(topic, Dots::AreUnderscores);
        let expect = |text| TableRef::parse(text).unwrap();
        assert_eq!(table("${source.schema}.${source.table}", "eu.shop.sales.orders"), expect("sales.orders"));
        assert_eq!(table("${source.schema}.${source.table}", "orders"), expect("orders"));
        assert_eq!(table("copy.\"${source.schema}_${source.table}\"", "a.b.C"), expect("copy.\"b_C\""));
        assert_eq!(table("${topic}", "a.b"), expect("a_b"));
        assert!(<TableFormat>::parse("${source.db}").unwrap_err().contains("use ${topic} or ${source.schema}"));
        assert!(CompanionFormat::parse("${source.table}").is_err());
    }
}
