//! What publishing would do, as a script for a DBA.

use super::choice::{Candidates, Target};
use super::desk::Desk;
use super::{Catalog, Choice, Report, history};
use crate::connector::Result;
use crate::publication::Provision;
use crate::sql::{Dialect, ScriptStyle, Standing, TableName};

impl Catalog {
    /// It changes nothing. A table that cannot be published is left out, and the report says why.
    pub async fn script(&self, choice: &Choice, by: &str) -> Result<Report> {
        let (mut desk, dialect) = (Desk::open(self, choice.administrator.as_ref()).await?, self.database.dialect);
        let mut targets = Candidates::of_database(&mut desk.session).await?.chosen(choice)?;
        let mut page = Page::new(dialect, &self.database.address());
        let own_tables = [desk.register.blueprint(), history::blueprint(&desk.register)];
        for blueprint in &own_tables {
            // The script must not write to a newer one either.
            blueprint.find(&mut desk.session).await?;
        }
        let creation = own_tables.iter().flat_map(|blueprint| blueprint.statements(dialect));
        page.section("The catalog", creation.chain(desk.grants_on_catalog(&desk.workers)));
        for Target { table, outcome } in &mut targets {
            let Some(table) = table else { continue };
            match statements(&mut desk, table).await {
                Ok(statements) => {
                    page.section(&table.to_string(), statements);
                    outcome.ok = true;
                }
                Err(error) => {
                    outcome.reason = Some(error.message);
                    desk.reconnect().await?;
                }
            }
        }
        let tables: Vec<&TableName> =
            targets.iter().filter(|target| target.outcome.ok).flat_map(|target| &target.table).collect();
        let script = (!tables.is_empty()).then(|| {
            let (requested, succeeded) = (tables.len(), desk.register.count_published(tables.into_iter()));
            let entry = history::Entry { action: "script", by, account: None, requested, succeeded };
            page.section("The history", [entry.insertion(dialect, &desk.register)]);
            page.text
        });
        Ok(Report { script, ..Report::of(targets.into_iter().map(|target| target.outcome).collect()) })
    }
}

/// The table is entered last, so that a script that stops halfway publishes nothing without a capture.
async fn statements(desk: &mut Desk, table: &TableName) -> Result<Vec<String>> {
    let provision = Provision::plan(&mut desk.session, table, true).await?;
    let mut statements = provision.statements(&mut desk.session, &desk.workers).await?;
    statements.extend(desk.register.request(table));
    statements
        .extend([Standing::Subscribed, Standing::Published].map(|state| desk.register.change(table, state, None)));
    Ok(statements)
}

struct Page {
    text: String,
    style: ScriptStyle,
    begin: String,
}

impl Page {
    fn new(dialect: &dyn Dialect, address: &str) -> Self {
        let style = dialect.administration().script_style();
        let text = format!(
            "-- Publishes tables of {} for rowferry, as they were when this was exported.\n-- Run it once, with: {}.\n\
             -- After an error, export it again.\n\n{}",
            one_line(address),
            style.how_to_run,
            style.preamble
        );
        Self { text, style, begin: dialect.begin_write() }
    }

    /// Where DDL can be undone, it is one transaction.
    fn section(&mut self, title: &str, statements: impl IntoIterator<Item = String>) {
        let frame = |statement: &str| self.style.has_transactional_ddl.then(|| statement.to_owned());
        self.text += &format!("\n-- {}\n", one_line(title));
        for statement in frame(&self.begin).into_iter().chain(statements).chain(frame("COMMIT")) {
            self.text.extend([&statement, self.style.delimiter, "\n"]);
        }
    }
}

/// A line break in a name would end the comment.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
