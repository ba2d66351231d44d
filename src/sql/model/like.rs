//! Matches names against patterns with the wildcards of SQL's LIKE.

use crate::sql::{Identifier, TableName, TableRef};

impl TableRef {
    /// Returns whether this pattern matches `table`, with `%` and `_` as wildcards. `is_visible` says that the table's
    /// name finds it without a schema.
    pub fn is_like(&self, table: &TableName, is_visible: bool) -> bool {
        self.schema.as_ref().map_or(is_visible, |schema| is_like(schema, table.schema_name()))
            && is_like(&self.name, &table.name)
    }
}

/// Matches as SQL's LIKE does, in any letter case. A quoted pattern has no wildcards.
pub fn is_like(pattern: &Identifier, name: &str) -> bool {
    if pattern.quoted {
        return pattern.text == name;
    }
    matches_pattern(&pattern.text.to_lowercase(), &name.to_lowercase())
}

/// Matches with `%` and `_` as wildcards. Letter case counts, and nothing escapes a wildcard.
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let name: Vec<char> = text.chars().collect();
    // Whether the pattern so far can match the first n characters.
    let mut reachable: Vec<bool> = (0..=name.len()).map(|count| count == 0).collect();
    for symbol in pattern.chars() {
        if symbol == '%' {
            for count in 1..=name.len() {
                reachable[count] |= reachable[count - 1];
            }
        } else {
            for count in (1..=name.len()).rev() {
                reachable[count] = reachable[count - 1] && (symbol == '_' || symbol == name[count - 1]);
            }
            reachable[0] = false;
        }
    }
    reachable[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_follow_like() {
        let like = |pattern: &str, name| is_like(&Identifier::bare(pattern), name);
        assert!(like("ORDER%", "order_lines") && like("%", "a") && like("t_b%1", "tab1") && like("gr__e", "größe"));
        assert!(!like("order_", "order") && !like("%s", "stock") && !like("a", "ab"));
    }
}
