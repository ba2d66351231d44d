//! Applies the present config to one list of columns that rows were staged with.

use std::sync::Arc;

use crate::source::table::hidden;
use crate::source::table::record_builder::RecordBuilder;
use crate::source::trigger::state::capture_state::StagedShape;
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::Dialect;

/// Says which columns of one shape are published, and how.
pub struct ShapeReading {
    pub shape: StagedShape,
    /// The places of the shape's columns that may be published, which `record_builder` has. It is `None` if all may.
    pub kept: Option<Vec<usize>>,
    pub record_builder: Arc<RecordBuilder>,
    /// Whether not even the keys may be published.
    pub is_withheld: bool,
    pub by_reference: bool,
}

impl ShapeReading {
    pub fn new(dialect: &dyn Dialect, captured: &TriggerTable, hides_columns: bool, shape: &StagedShape) -> Self {
        // The shape of a table that others fill is made from the present config.
        let is_current = captured.settings().is_manual();
        let may_leave =
            |name: &String| is_current || shape.key.contains(name) || hidden::may_leave(captured, hides_columns, name);
        let kept: Vec<usize> =
            (0..shape.columns.len()).filter(|place| may_leave(&shape.columns[*place].name)).collect();
        let columns: Vec<_> =
            kept.iter().map(|place| &shape.columns[*place]).map(|one| (&*one.name, &one.kind)).collect();
        let key_places = shape.key.iter().filter_map(|key| columns.iter().position(|(name, _)| name == key)).collect();
        // A referred view may leave out or change rows and values that were staged before it was named.
        let has_todays_key = shape.key.iter().eq(captured.key.iter().map(|column| &column.name));
        let is_referred = captured.settings().referred.is_some() && captured.by_reference;
        let record_builder = Arc::new(RecordBuilder::new(dialect, captured, &columns, key_places));
        Self {
            kept: Some(kept).filter(|kept| kept.len() < shape.columns.len()),
            is_withheld: !is_current
                && (hidden::hides_key(captured, shape.key.iter())
                    || record_builder.filter_places().is_none()
                    || is_referred && !has_todays_key && !shape.by_reference),
            record_builder,
            by_reference: shape.by_reference || is_referred,
            shape: shape.clone(),
        }
    }
}
