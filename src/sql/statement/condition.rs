//! Parses a WHERE clause that can only compare given columns with constants.
//!
//! None of the user's text reaches the database, so it can read no other column or table, and call no function.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;

use crate::config::Parse;
use crate::record::{Type, Value, decided_by, parse_decimal};
use crate::sql::model::like::matches_pattern;
use crate::sql::{Column, Dialect, Identifier, Sql, coerce_for_write, retype};

const MAX_TOKENS: usize = 2500;
const MAX_LEVELS: usize = 20;
const GRAMMAR: &str = "compare columns with constants, using =, <>, <, <=, >, >=, IN, BETWEEN, LIKE, IS NULL, \
                       AND, OR, NOT and parentheses";

/// Any other character is a token by itself, which no rule takes.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|-?[0-9]+(?:\.[0-9]+)?\b|\w+|<>|!=|<=|>=|\S"#)
        .expect("the pattern is a constant")
});

/// A constant as it is bound, and as a record has it.
#[derive(Debug)]
struct Constant {
    bound: Value,
    typed: Value,
}

#[derive(Debug)]
enum Test {
    Compare(&'static str, Constant),
    In(Vec<Constant>),
    Like(String),
    IsNull,
}

#[derive(Debug)]
enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    /// A test of the clause's column that has this index.
    Column(usize, Test),
}

/// A user's condition, parsed into columns, constants and operators, and so safe to put into a statement.
#[derive(Debug)]
pub struct WhereClause {
    /// Each column that the condition names, once.
    pub columns: Vec<Column>,
    condition: Condition,
}

impl WhereClause {
    /// Parses a condition on `columns`. The error names the cause and the remedy.
    pub fn parse(dialect: &dyn Dialect, text: &str, columns: &[Column]) -> Result<Self, String> {
        let tokens: Vec<&str> = TOKEN.find_iter(text).map(|token| token.as_str()).take(MAX_TOKENS + 1).collect();
        if tokens.len() > MAX_TOKENS {
            return Err(format!("it has over {MAX_TOKENS} words and signs; split it"));
        }
        let mut parser = Parser { dialect, columns, rest: &tokens, used: Vec::new() };
        let condition = parser.alternatives(0)?;
        if !parser.rest.is_empty() {
            return Err(parser.unexpected("AND, OR or the end"));
        }
        Ok(Self { columns: parser.used, condition })
    }

    /// Writes the condition, with its columns taken from the table `t`.
    pub fn push<'a>(&self, sql: &'a mut Sql) -> &'a mut Sql {
        self.push_part(sql, &self.condition).unplanned()
    }

    fn push_part<'a>(&self, sql: &'a mut Sql, condition: &Condition) -> &'a mut Sql {
        sql.push("(");
        match condition {
            Condition::Any(parts) => sql.list(" OR ", parts, |sql, part| self.push_part(sql, part)),
            Condition::All(parts) => sql.list(" AND ", parts, |sql, part| self.push_part(sql, part)),
            Condition::Not(part) => self.push_part(sql.push("NOT "), part),
            Condition::Column(index, test) => push_test(sql, &self.columns[*index], test),
        }
        .push(")")
    }

    /// Whether a row meets the condition, without asking the database. `value_of` gives the value of each of `columns`.
    /// Text is compared exactly, whatever its collation.
    pub fn holds<'a>(&self, value_of: impl Fn(usize) -> &'a Value) -> bool {
        self.truth_of(&self.condition, &value_of) == Some(true)
    }

    /// `None` is SQL's unknown.
    fn truth_of<'a>(&self, condition: &Condition, value_of: &impl Fn(usize) -> &'a Value) -> Option<bool> {
        match condition {
            Condition::Any(parts) => decided_by(true, parts.iter().map(|part| self.truth_of(part, value_of))),
            Condition::All(parts) => decided_by(false, parts.iter().map(|part| self.truth_of(part, value_of))),
            Condition::Not(part) => self.truth_of(part, value_of).map(|truth| !truth),
            Condition::Column(index, test) => truth_of_test(value_of(*index).plain(), &self.columns[*index], test),
        }
    }

    /// Returns the columns that are compared with a constant, and not only with null.
    pub fn compared_columns(&self) -> Vec<&Column> {
        self.columns_with(|test| !matches!(test, Test::IsNull))
    }

    /// Returns the columns whose order matters.
    pub fn ordered_columns(&self) -> Vec<&Column> {
        self.columns_with(|test| matches!(test, Test::Compare("<" | "<=" | ">" | ">=", _)))
    }

    fn columns_with(&self, is_wanted: fn(&Test) -> bool) -> Vec<&Column> {
        let (mut waiting, mut found) = (vec![&self.condition], Vec::new());
        while let Some(condition) = waiting.pop() {
            match condition {
                Condition::Any(parts) | Condition::All(parts) => waiting.extend(parts),
                Condition::Not(part) => waiting.push(part),
                Condition::Column(index, test) => found.extend(is_wanted(test).then(|| &self.columns[*index])),
            }
        }
        found
    }
}

fn push_test<'a>(sql: &'a mut Sql, column: &Column, test: &Test) -> &'a mut Sql {
    match test {
        Test::Like(_) => sql.read_expression(&column.name, &column.kind),
        _ => sql.push("t.").name(&column.name),
    };
    match test {
        Test::Compare(operator, constant) => sql.push(&format!(" {operator} ")).bind_exactly(&constant.bound, column),
        Test::In(all) => sql.push(" IN (").list(", ", all, |sql, one| sql.bind_exactly(&one.bound, column)).push(")"),
        Test::Like(pattern) => sql.push(" LIKE ").bind(pattern.as_str()),
        Test::IsNull => sql.push(" IS NULL"),
    }
}

fn truth_of_test(value: &Value, column: &Column, test: &Test) -> Option<bool> {
    let order = |constant: &Constant| compare(value, constant.typed.plain(), &column.kind.ty);
    match test {
        Test::IsNull => Some(value.is_null()),
        Test::Like(pattern) => Some(matches_pattern(pattern, value.as_str()?)),
        Test::In(all) => decided_by(true, all.iter().map(|constant| order(constant).map(Ordering::is_eq))),
        Test::Compare(operator, constant) => order(constant).map(|order| match order {
            Ordering::Less => matches!(*operator, "<" | "<=" | "<>" | "!="),
            Ordering::Equal => matches!(*operator, "=" | "<=" | ">="),
            Ordering::Greater => matches!(*operator, ">" | ">=" | "<>" | "!="),
        }),
    }
}

/// Returns `None` for null, and for a value that has no place in the order of its type, such as NaN.
fn compare(value: &Value, constant: &Value, ty: &Type) -> Option<Ordering> {
    match (value, constant) {
        (Value::Null, _) => None,
        (Value::Text(one), Value::Text(other)) if matches!(ty, Type::Text | Type::Uuid) => Some(one.cmp(other)),
        (Value::Boolean(one), Value::Boolean(other)) => Some(one.cmp(other)),
        (Value::Date(one), Value::Date(other)) => Some(one.cmp(other)),
        (Value::Int(one), Value::Int(other))
        | (Value::Time(one), Value::Time(other))
        | (Value::Timestamp(one), Value::Timestamp(other))
        | (Value::Instant(one), Value::Instant(other)) => Some(one.cmp(other)),
        _ if *ty == Type::Text => None,
        _ => {
            let (one, other) = (value.to_text().to_lowercase(), constant.to_text().to_lowercase());
            // MySQL's zero date comes before all others.
            let extremity = |text: &str| match text {
                "infinity" => 1,
                _ if text == "-infinity" || text.starts_with("0000-00-00") => -1,
                _ => 0,
            };
            match (extremity(&one), extremity(&other)) {
                (0, 0) => Some(parse_decimal(&one)?.cmp(&parse_decimal(&other)?)),
                (one, other) => Some(one.cmp(&other)),
            }
        }
    }
}

struct Parser<'a> {
    dialect: &'a dyn Dialect,
    columns: &'a [Column],
    rest: &'a [&'a str],
    used: Vec<Column>,
}

fn negated_if(is_negated: bool, condition: Condition) -> Condition {
    if is_negated { Condition::Not(Box::new(condition)) } else { condition }
}

fn joined(mut parts: Vec<Condition>, join: fn(Vec<Condition>) -> Condition) -> Condition {
    if parts.len() == 1 { parts.remove(0) } else { join(parts) }
}

impl Parser<'_> {
    /// Passes the next token if it is `word`, and returns whether it was.
    fn takes(&mut self, word: &str) -> bool {
        let is_next = self.rest.first().is_some_and(|next| next.eq_ignore_ascii_case(word));
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn require(&mut self, word: &str) -> Result<(), String> {
        if self.takes(word) { Ok(()) } else { Err(self.unexpected(word)) }
    }

    fn unexpected(&self, wanted: &str) -> String {
        let found = self.rest.first().map_or("it ends".to_owned(), |token| format!("it has {token:.40}"));
        format!("{found} where {wanted} must come; {GRAMMAR}")
    }

    fn alternatives(&mut self, level: usize) -> Result<Condition, String> {
        if level > MAX_LEVELS {
            return Err(format!("it nests over {MAX_LEVELS} parentheses; simplify it"));
        }
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.takes("OR") {
            let mut parts = vec![self.part(level)?];
            while self.takes("AND") {
                parts.push(self.part(level)?);
            }
            alternatives.push(joined(parts, Condition::All));
        }
        Ok(joined(alternatives, Condition::Any))
    }

    fn part(&mut self, level: usize) -> Result<Condition, String> {
        let is_negated = self.takes("NOT");
        if !self.takes("(") {
            return Ok(negated_if(is_negated, self.comparison()?));
        }
        let inside = self.alternatives(level + 1)?;
        self.require(")").map(|()| negated_if(is_negated, inside))
    }

    fn comparison(&mut self) -> Result<Condition, String> {
        let index = self.column()?;
        let test = |test| Condition::Column(index, test);
        if let Some(operator) = ["=", "<>", "!=", "<", "<=", ">", ">="].into_iter().find(|sign| self.takes(sign)) {
            return Ok(test(Test::Compare(operator, self.constant(index)?)));
        }
        if self.takes("IS") {
            let is_negated = self.takes("NOT");
            return self.require("NULL").map(|()| negated_if(is_negated, test(Test::IsNull)));
        }
        let is_negated = self.takes("NOT");
        let condition = if self.takes("BETWEEN") {
            let lowest = test(Test::Compare(">=", self.constant(index)?));
            self.require("AND")?;
            Condition::All(vec![lowest, test(Test::Compare("<=", self.constant(index)?))])
        } else if self.takes("IN") {
            self.require("(")?;
            let mut constants = vec![self.constant(index)?];
            while self.takes(",") {
                constants.push(self.constant(index)?);
            }
            self.require(")")?;
            test(Test::In(constants))
        } else if self.takes("LIKE") {
            let Column { name, kind, .. } = &self.used[index];
            if kind.ty != Type::Text {
                return Err(format!("LIKE is for text, but {name:?} is {}; use = or BETWEEN", kind.sql));
            }
            test(Test::Like(self.literal()?.into_text()))
        } else {
            return Err(self.unexpected("a comparison"));
        };
        Ok(negated_if(is_negated, condition))
    }

    fn column(&mut self) -> Result<usize, String> {
        let is_name = |token: &&&str| token.starts_with(|c: char| c.is_alphabetic() || "_\"`".contains(c));
        let name = Identifier::parse(self.rest.first().filter(is_name).ok_or_else(|| self.unexpected("a column"))?)?;
        let exact = self.columns.iter().find(|column| column.name == name.text);
        let alike = || self.columns.iter().find(|column| !name.quoted && column.name.eq_ignore_ascii_case(&name.text));
        let column = exact.or_else(alike).cloned().ok_or_else(|| {
            let names: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
            format!("{:?} is not a published column; use {}", name.text, names.join(", "))
        })?;
        self.rest = &self.rest[1..];
        Ok(self.used.iter().position(|used| *used == column).unwrap_or_else(|| {
            self.used.push(column);
            self.used.len() - 1
        }))
    }

    fn literal(&mut self) -> Result<Value, String> {
        let token = self.rest.first().copied().unwrap_or_default();
        let is_number = token.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit());
        let value = match token.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
            Some(inside) => inside.replace("''", "'").into(),
            None if is_number => token.parse().map_or_else(|_| token.into(), Value::Int),
            None if token.eq_ignore_ascii_case("true") => Value::Boolean(true),
            None if token.eq_ignore_ascii_case("false") => Value::Boolean(false),
            None => return Err(self.unexpected("a number, TRUE, FALSE or text in single quotes")),
        };
        self.rest = &self.rest[1..];
        Ok(value)
    }

    fn constant(&mut self, index: usize) -> Result<Constant, String> {
        let (literal, column) = (self.literal()?, &self.used[index]);
        let bound = coerce_for_write(self.dialect, literal.clone(), &Type::Text, column)
            .map_err(|reason| format!("{reason}; compare it with a value that it can hold"))?;
        Ok(Constant { bound, typed: retype(literal, &column.kind.ty) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{ColumnType, Sqlite};

    fn written(text: &str) -> Result<String, String> {
        let column = |name: &str, ty| Column::new(name.to_owned(), ColumnType { ty, sql: "x".into(), length: None });
        let columns = [column("id", Type::Int64), column("full name", Type::Text)];
        Ok(WhereClause::parse(&Sqlite, text, &columns)?.push(&mut Sql::new(&Sqlite, "")).text().to_owned())
    }

    #[test]
    fn names_are_quoted_and_constants_are_bound() {
        assert_eq!(
            written(r#"not (ID between -1 and 5 or id not in (7,8)) and `full name` like 'o''%' or id is not null"#),
            Ok(r#"(((NOT (((t."id" >= ?) AND (t."id" <= ?)) OR (NOT (t."id" IN (?, ?))))) AND (t."full name" LIKE ?)) OR (NOT (t."id" IS NULL)))"#.to_owned())
        );
    }

    #[test]
    fn a_row_is_judged_by_the_logic_of_sql() {
        let unfit = Value::unfit;
        for (text, ty, value, expected) in [
            ("c = 1 OR c = 2 AND c = 3", Type::Int32, Value::Int(1), true),
            ("c NOT BETWEEN 1 AND 3", Type::Int32, Value::Int(3), false),
            ("c <> 1", Type::Int32, Value::Null, false),
            ("NOT (c IN (1, 2))", Type::Int32, Value::Null, false),
            ("c = 1 OR c IS NULL", Type::Int32, Value::Null, true),
            ("c > 9.5", Type::Number, "10.00".into(), true),
            ("c <> 1", Type::Number, "NaN".into(), false),
            ("c = 0.1", Type::Float32, Value::Float32(0.1), true),
            ("c > '9'", Type::Text, "10".into(), false),
            ("c = 'eu'", Type::Text, "EU".into(), false),
            ("c LIKE 'E_%'", Type::Text, "EU".into(), true),
            ("c = 1", Type::Boolean, Value::Boolean(true), true),
            ("c >= '1970-01-03'", Type::Date, Value::Date(2), true),
            ("c > '2030-01-01'", Type::Date, unfit("infinity"), true),
            ("c < '1970-01-01'", Type::Date, unfit("0000-00-00"), true),
        ] {
            let columns = [Column::new("c".to_owned(), ColumnType { ty, sql: "x".into(), length: None })];
            assert_eq!(WhereClause::parse(&Sqlite, text, &columns).unwrap().holds(|_| &value), expected, "{text}");
        }
    }

    #[test]
    fn all_else_is_refused() {
        for (text, phrase) in [
            ("secret = 1", "\"secret\" is not a published column; use id, full name"),
            ("id IN (SELECT id FROM other)", "it has SELECT where a number"),
            ("lower(id) = 1", "\"lower\" is not a published column"),
            ("id = 1; DELETE FROM t", "it has ; where AND"),
            ("id = 1) OR (id = 2", "it has ) where AND"),
            ("id = 1 -- more", "it has - where AND"),
            ("id = id", "it has id where a number"),
            ("id = 'one'", "cannot hold \"one\""),
            ("id = 'open", "it has ' where a number"),
            ("id LIKE '1%'", "LIKE is for text"),
            ("\"id", "lacks its closing quote"),
            ("", "it ends where a column"),
            (&"(".repeat(1000), "nests over"),
            (&"id = 1 OR ".repeat(1000), "split it"),
        ] {
            assert!(written(text).is_err_and(|reason| reason.contains(phrase)), "{text}: {:?}", written(text));
        }
    }
}
