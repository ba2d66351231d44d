//! Reads and follows JSON paths in the dialect of Jayway's library, which Confluent's transforms use.
//!
//! The crates follow RFC 9535, which has neither `=~` nor `in`, and applies a filter to an object's members instead of
//! to the object.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use crate::config::Parse;
use crate::record::{Value, decided_by, java_text, parse_decimal};

/// This also bounds how deeply the parser and the matcher recurse.
const MAX_TOKENS: usize = 400;
const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|/(?:[^/\\]|\\.)*/[a-z]*|-?[0-9]+(?:\.[0-9]+)?\b|\w[\w-]*|[=!<>]=|=~|&&|\|\||\S"#)
        .expect("the pattern is a constant")
});

#[derive(Clone, Debug)]
enum Step {
    Member(String),
    Index(usize),
    All,
    Filter(Condition),
}

#[derive(Clone, Debug)]
enum Operand {
    Path(Vec<Step>),
    Constant(Value),
}

#[derive(Clone, Debug)]
enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    Exists(Vec<Step>),
    Compare(Operand, &'static str, Operand),
    Among(Operand, Vec<Value>),
    Matches(Operand, Regex),
}

/// A path such as `$.lines[?(@.qty > 1 && @.code =~ /A.*/)]`.
#[derive(Clone, Debug)]
pub struct JsonPath(Vec<Step>);

impl Parse for JsonPath {
    fn parse(text: &str) -> Result<Self, String> {
        let tokens = Vec::from_iter(TOKEN.find_iter(text).map(|token| token.as_str()).take(MAX_TOKENS + 1));
        if tokens.len() > MAX_TOKENS {
            return Err(format!("a path may have at most {MAX_TOKENS} words and signs"));
        }
        let mut parser = Parser(&tokens);
        parser.takes("$");
        let steps = parser.steps().filter(|steps| parser.0.is_empty() && !steps.is_empty());
        steps.map(Self).ok_or_else(|| {
            format!(
                "this JSON path cannot be read at {:.40}; use members, indexes, * and filters with ==, !=, <, >, =~, in, nin, &&, || and !",
                parser.0.first().unwrap_or(&"its end")
            )
        })
    }
}

impl JsonPath {
    /// Returns what the path finds, or `None` if `root` is null or lacks a field that the path needs.
    pub fn find<'a>(&self, root: &'a Value) -> Option<Vec<&'a Value>> {
        follow(&self.0, Some(root).filter(|root| !root.is_null())?)
    }
}

fn follow<'a>(steps: &[Step], start: &'a Value) -> Option<Vec<&'a Value>> {
    let mut found = vec![start];
    for step in steps {
        for value in std::mem::take(&mut found) {
            match (step, value) {
                (Step::Member(name), _) => found.push(value.member(name)?),
                (Step::Index(index), Value::Array(items)) => found.push(items.get(*index)?),
                (Step::All, Value::Array(items)) => found.extend(items),
                (Step::All, Value::Row(row)) => found.extend(&row.values),
                (Step::All, Value::Map(entries)) => found.extend(entries.iter().map(|(_, value)| value)),
                (Step::Filter(condition), Value::Array(items)) => {
                    for item in items {
                        found.extend(condition.holds(item)?.then_some(item));
                    }
                }
                (Step::Filter(condition), _) => found.extend(condition.holds(value)?.then_some(value)),
                _ => return None,
            }
        }
    }
    Some(found)
}

impl Operand {
    fn value<'a>(&'a self, current: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Path(steps) => follow(steps, current)?.first().copied().map(Value::plain),
            Self::Constant(value) => Some(value),
        }
    }
}

impl Condition {
    /// Returns `None` if a field is missing whose value would decide.
    fn holds(&self, current: &Value) -> Option<bool> {
        Some(match self {
            Self::Any(parts) => decided_by(true, parts.iter().map(|part| part.holds(current)))?,
            Self::All(parts) => decided_by(false, parts.iter().map(|part| part.holds(current)))?,
            Self::Not(part) => !part.holds(current)?,
            Self::Exists(steps) => follow(steps, current).is_some_and(|found| !found.is_empty()),
            Self::Compare(left, operator, right) => match compare(left.value(current)?, right.value(current)?) {
                Some(Ordering::Less) => matches!(*operator, "<" | "<=" | "!="),
                Some(Ordering::Equal) => matches!(*operator, "==" | "<=" | ">="),
                Some(Ordering::Greater) => matches!(*operator, ">" | ">=" | "!="),
                None => *operator == "!=",
            },
            Self::Among(operand, all) => {
                let value = operand.value(current)?;
                all.iter().any(|one| compare(value, one) == Some(Ordering::Equal))
            }
            Self::Matches(operand, pattern) => {
                operand.value(current).map(|value| !value.is_null() && pattern.is_match(&java_text(value)))?
            }
        })
    }
}

/// A number is compared with a number, or with text that spells one. All else goes by its text.
fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    let is_number =
        |value: &Value| matches!(value, Value::Int(_) | Value::Float32(_) | Value::Float64(_) | Value::Decimal(_));
    match (one.is_null(), other.is_null()) {
        (true, true) => Some(Ordering::Equal),
        (true, _) | (_, true) => None,
        _ if is_number(one) || is_number(other) => {
            Some(parse_decimal(&one.to_text())?.cmp(&parse_decimal(&other.to_text())?))
        }
        _ => Some(java_text(one).cmp(&java_text(other))),
    }
}

/// The tokens that are left. Each method returns `None` at the first that it cannot take.
struct Parser<'a>(&'a [&'a str]);

impl<'a> Parser<'a> {
    fn take<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let (first, rest) = self.0.split_first()?;
        read(first).inspect(|_| self.0 = rest)
    }

    fn takes(&mut self, word: &str) -> bool {
        self.require(word).is_some()
    }

    fn require(&mut self, word: &str) -> Option<()> {
        self.take(|token| token.eq_ignore_ascii_case(word).then_some(()))
    }

    fn steps(&mut self) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        loop {
            let is_dotted = self.takes(".");
            steps.push(if self.takes("[") {
                let step = self.bracketed()?;
                self.require("]").map(|()| step)?
            } else if !is_dotted {
                return Some(steps);
            } else if self.takes("*") {
                Step::All
            } else {
                let is_name = |token: &str| token.starts_with(|c: char| c.is_alphanumeric() || c == '_');
                self.take(|token| is_name(token).then(|| Step::Member(token.to_owned())))?
            });
        }
    }

    fn bracketed(&mut self) -> Option<Step> {
        if self.takes("?") {
            return self.part().map(Step::Filter);
        }
        self.take(|token| match token {
            "*" => Some(Step::All),
            _ => unquoted(token).map(Step::Member).or_else(|| token.parse().ok().map(Step::Index)),
        })
    }

    fn alternatives(&mut self) -> Option<Condition> {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.takes("||") {
            let mut parts = vec![self.part()?];
            while self.takes("&&") {
                parts.push(self.part()?);
            }
            alternatives.push(Condition::All(parts));
        }
        Some(Condition::Any(alternatives))
    }

    fn part(&mut self) -> Option<Condition> {
        if self.takes("!") {
            return Some(Condition::Not(Box::new(self.part()?)));
        }
        if self.takes("(") {
            let inner = self.alternatives()?;
            return self.require(")").map(|()| inner);
        }
        let left = self.operand()?;
        if let Some(operator) = self.take(|token| COMPARISONS.into_iter().find(|known| *known == token)) {
            Some(Condition::Compare(left, operator, self.operand()?))
        } else if self.takes("=~") {
            Some(Condition::Matches(left, self.take(pattern)?))
        } else if self.takes("in") {
            Some(Condition::Among(left, self.list()?))
        } else if self.takes("nin") {
            Some(Condition::Not(Box::new(Condition::Among(left, self.list()?))))
        } else if let Operand::Path(steps) = left {
            Some(Condition::Exists(steps))
        } else {
            None
        }
    }

    fn operand(&mut self) -> Option<Operand> {
        if self.takes("@") { self.steps().map(Operand::Path) } else { self.take(constant).map(Operand::Constant) }
    }

    fn list(&mut self) -> Option<Vec<Value>> {
        self.require("[")?;
        let mut all = Vec::new();
        while all.is_empty() || self.takes(",") {
            all.push(self.take(constant)?);
        }
        self.require("]").map(|()| all)
    }
}

fn unquoted(token: &str) -> Option<String> {
    let inner = ['\'', '"'].iter().find_map(|quote| token.strip_prefix(*quote)?.strip_suffix(*quote))?;
    Some(inner.split(r"\\").map(|piece| piece.replace('\\', "")).collect::<Vec<_>>().join(r"\"))
}

fn constant(token: &str) -> Option<Value> {
    match token {
        "null" => Some(Value::Null),
        "true" | "false" => Some(Value::Boolean(token == "true")),
        _ => unquoted(token).map(Value::Text).or_else(|| parse_decimal(token).map(Value::Decimal)),
    }
}

/// Compiles `/pattern/flags`, which must match a whole value.
fn pattern(token: &str) -> Option<Regex> {
    let (body, flags) = token.strip_prefix('/')?.rsplit_once('/')?;
    RegexBuilder::new(&format!(r"\A(?{flags}:{body})\z")).size_limit(1 << 20).build().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_finds_what_jayways_would() {
        let order = r#"{"total": 12.5, "name": "Pale Ale", "note": null, "paid": true, "to": {"land": "SE"}, "lines": [{"qty": 1}, {"qty": 3}]}"#;
        let order = crate::record::json::parse(order).unwrap();
        for (path, expected) in [
            ("$[?(@.total < 42)]", Some(1)),
            ("$.[?(@.total == '12.50' && !(@.paid == false))]", Some(1)),
            ("$[?(@.name =~ /.*ale/i)]", Some(1)),
            ("$[?(@.name =~ /Ale/)]", Some(0)),
            (r#"$.to[?(@.land == "NO" || @['land'] in ['SE', 'DK'])]"#, Some(1)),
            ("$[?(@.to.land nin ['SE'])]", Some(0)),
            ("$.lines[?(@.qty >= 1)]", Some(2)),
            ("$.lines[1].qty", Some(1)),
            ("$[?(@.note != null || @.note > 0)]", Some(0)),
            ("$[?(@.other)]", Some(0)),
            ("$[?(@.other == 1)]", None),
            ("$[?(@.other == 1 || @.paid == true)]", Some(1)),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap().find(&order).map(|found| found.len()), expected, "{path}");
        }
        for path in [
            "$",
            "$..qty",
            "$[?(@.a size 1)]",
            "$[?(@.a =~ /(/)]",
            "$[?(@.a == 'b)]",
            &"$[?(".repeat(200),
            &"$[?!".repeat(90),
        ] {
            assert!(JsonPath::parse(path).is_err(), "{path}");
        }
    }
}
