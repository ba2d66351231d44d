//! `rowferry validate`

use std::path::PathBuf;

use super::Failure;
use super::output::{printable, say};
use super::run::read_files;
use crate::connector::Connector;
use crate::worker::Definition;

#[derive(clap::Args)]
pub struct Arguments {
    /// Connectors, as .json or .properties files. The worker's properties may come first.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print the SQL that creates the tables which the sinks keep for themselves, for an account that may not.
    #[arg(long)]
    sql: bool,
}

pub async fn run(arguments: Arguments) -> Result<(), Failure> {
    let (worker, connectors) = read_files(&arguments.files)?;
    let mut printed = Vec::new();
    for (config, _) in &connectors {
        let Definition { name, connector, warnings, .. } = Definition::read(config, &worker)?;
        match (&connector, arguments.sql) {
            (Connector::Sink(sink), true) => {
                say(format_args!(
                    "-- For {}. Its account needs SELECT, INSERT, UPDATE and DELETE on these tables.",
                    printable(&name)
                ));
                let statements = sink.setup_sql().await.map_err(|error| error.context(printable(&name)))?;
                // Sinks that share a database share its tables.
                let place = config.get("connection.url");
                for statement in statements
                    .into_iter()
                    .filter(|statement| !printed.contains(&(place, statement.clone())))
                    .collect::<Vec<_>>()
                {
                    say(format_args!("{statement};"));
                    printed.push((place, statement));
                }
            }
            (Connector::Source(_), true) => {
                say(format_args!("-- {} is a source; --sql is for sinks.", printable(&name)))
            }
            (_, false) => {
                say(printable(&format!("{name}: the config is valid.")));
                let cautions = connector.advise().await.map_err(|error| error.context(printable(&name)))?;
                warnings.iter().chain(&cautions).for_each(|caution| say(printable(&format!("  Warning: {caution}"))));
            }
        }
    }
    if connectors.is_empty() {
        say("The worker's properties are valid.");
    }
    Ok(())
}
