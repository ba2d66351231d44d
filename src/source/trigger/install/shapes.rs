//! Chooses the staging column that receives each column of a table, and specifies the triggers that follow from that.

use crate::connector::{Error, Result};
use crate::source::table::config::settings::RecordLayout;
use crate::source::table::selection::is_reserved;
use crate::source::trigger::state::capture_state::{CaptureState, StagedColumn, StagedShape};
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::{Column, PublishingLayout, StagingColumn, TriggerCapture, TriggerNames, TriggerSpec, adb};

/// Returns the shape of a publishing table that others made, with its columns in the source's spelling. If it has only
/// the key, it holds references.
pub fn shape_of_foreign_table(captured: &TriggerTable, layout: &PublishingLayout) -> Result<StagedShape> {
    let identity = captured.identity();
    let staged = |staging_column: &Column| {
        let name = captured.table.column(&staging_column.name).unwrap_or(staging_column).name.clone();
        let is_wanted =
            !is_reserved(&name) && captured.wants(&name) || identity.iter().any(|column| column.name == name);
        is_wanted.then(|| StagedColumn {
            name,
            staging_column: staging_column.name.clone(),
            kind: staging_column.kind.clone(),
        })
    };
    let columns: Vec<StagedColumn> = layout.table.columns.iter().filter_map(staged).collect();
    let lacking = captured
        .key
        .iter()
        .find(|part| columns.iter().all(|column| column.name != part.name))
        .map(|part| format!("the key column {:?}", part.name));
    if let Some(lacking) = lacking.or_else(|| columns.is_empty().then(|| "any column to publish".to_owned())) {
        return Err(Error::setup(format!(
            "the publishing table {} lacks {lacking}; check key.columns and the column lists",
            layout.table.name
        )));
    }
    let has_only_key = columns.len() == captured.key.len()
        && captured.columns.len() > columns.len()
        && captured.settings().storage.is_none();
    Ok(StagedShape {
        columns,
        key: captured.key.iter().map(|column| column.name.clone()).collect(),
        by_reference: captured.by_reference || has_only_key,
        old_row: Vec::new(),
    })
}

/// Adds the table's present shape to `state`, if it is new. A column keeps its staging column while its type stays. Old
/// staging columns are never changed, since waiting rows may fill them.
pub fn add_shape(dialect: &dyn TriggerCapture, captured: &TriggerTable, state: &mut CaptureState) {
    let mut columns = Vec::new();
    for column in captured.staged() {
        let sql_type = dialect.staging_type(&captured.table, &column);
        let earlier = state.shapes.iter().flat_map(|shape| &shape.columns).find(|staged| {
            staged.name == column.name && state.staging_columns.get(&staged.staging_column) == Some(&sql_type)
        });
        let lower = column.name.to_lowercase();
        let staging_column = match earlier {
            Some(staged) => staged.staging_column.clone(),
            None if is_reserved(&lower)
                || state.staging_columns.keys().any(|staging_column| staging_column.to_lowercase() == lower) =>
            {
                numbered_column(state)
            }
            None => column.name.clone(),
        };
        state.staging_columns.insert(staging_column.clone(), sql_type);
        columns.push(StagedColumn { name: column.name, staging_column, kind: column.kind });
    }
    let mut old_row = Vec::new();
    for column in columns.iter().filter(|_| captured.settings().before_images) {
        let pairs = state.shapes.iter().flat_map(|shape| shape.columns.iter().zip(&shape.old_row));
        let mut earlier = pairs.filter(|(other, _)| other.staging_column == column.staging_column);
        let name = earlier.next().map_or_else(|| numbered_column(state), |(_, name)| name.clone());
        state.staging_columns.insert(name.clone(), state.staging_columns[&column.staging_column].clone());
        old_row.push(name);
    }
    let shape = StagedShape {
        old_row,
        columns,
        key: captured.key.iter().map(|column| column.name.clone()).collect(),
        by_reference: captured.by_reference,
    };
    if state.shapes.last() != Some(&shape) {
        state.shapes.push(shape);
    }
}

fn numbered_column(state: &CaptureState) -> String {
    format!("{}column_{}", adb::PREFIX, state.staging_columns.len() + 1)
}

/// Whether the newest shape has the columns and the key that the table would be staged with, in whatever staging
/// columns.
pub fn last_shape_fits(captured: &TriggerTable, state: &CaptureState) -> bool {
    state.shapes.last().is_some_and(|shape| {
        let staged = captured.staged();
        let columns = shape.columns.iter().map(|column| (&column.name, &column.kind));
        columns.eq(staged.iter().map(|column| (&column.name, &column.kind)))
            && shape.key.iter().eq(captured.key.iter().map(|column| &column.name))
            && shape.by_reference == captured.by_reference
            && shape.old_row.is_empty() != captured.settings().before_images
    })
}

pub fn trigger_spec<'a>(captured: &'a TriggerTable, state: &CaptureState, notify: bool) -> TriggerSpec<'a> {
    let settings = captured.settings();
    let staged = state.shapes.last().into_iter().flat_map(|shape| &shape.columns);
    let staging_columns: Vec<StagingColumn> = captured
        .staged()
        .into_iter()
        .zip(staged)
        .map(|(column, staged)| StagingColumn { column, name: staged.staging_column.clone() })
        .collect();
    let staging_columns_of = |columns: &[Column]| -> Vec<StagingColumn> {
        columns
            .iter()
            .filter_map(|column| staging_columns.iter().find(|staging_column| staging_column.column == *column))
            .cloned()
            .collect()
    };
    let identity = staging_columns_of(&captured.identity());
    TriggerSpec {
        source: &captured.table,
        names: TriggerNames {
            publishing: captured.publishing.clone(),
            tag: String::new(),
            suffix: settings.trigger_suffix.0.clone(),
        },
        shape: state.shapes.len() as i64,
        key: staging_columns_of(&captured.key),
        of_deleted: if settings.format == RecordLayout::Envelope { staging_columns.clone() } else { identity.clone() },
        identity,
        of_old_row: (staging_columns.iter().zip(state.shapes.last().into_iter().flat_map(|shape| &shape.old_row)))
            .map(|(staged, name)| StagingColumn { column: staged.column.clone(), name: name.clone() })
            .collect(),
        events: captured.events(),
        update_columns: settings
            .update_columns
            .iter()
            .filter_map(|name| captured.table.column(&name.text))
            .cloned()
            .collect(),
        by_reference: captured.by_reference,
        loop_detection: settings.loop_detection,
        source_mark: captured.source_mark(),
        notify,
        is_provided: state.is_provided,
        before_insert: "",
        staging_columns,
    }
}
