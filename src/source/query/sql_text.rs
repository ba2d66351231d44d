//! Parses a user's SQL just far enough to tell code from strings and comments.

use std::ops::Range;

use crate::config::Parse;
use crate::sql::{Identifier, Lexicon, TableRef};

#[derive(Clone, Debug, PartialEq)]
enum SqlTokenKind {
    Word,
    Quoted,
    Bind(Identifier),
    Symbol(char),
    /// A string, an operator or a system variable.
    Other,
}

#[derive(Clone, Debug)]
struct SqlToken {
    kind: SqlTokenKind,
    span: Range<usize>,
    /// How many parentheses are open around the token.
    depth: usize,
}

/// One statement, without a final semicolon or comment.
#[derive(Clone, Debug)]
pub struct SqlText {
    text: String,
    tokens: Vec<SqlToken>,
}

/// A part of a statement: plain text, or the place of an `@column` to bind.
pub enum SqlPiece<'a> {
    Text(&'a str),
    Bind,
}

impl SqlText {
    pub fn parse(text: &str, lexicon: Lexicon) -> Result<Self, String> {
        let (mut tokens, mut at, mut depth) = (Vec::new(), 0, 0_usize);
        while at < text.len() {
            let (kind, length) = next_token(&text[at..], text[..at].chars().next_back(), lexicon)?;
            depth = depth
                .checked_sub(usize::from(kind == Some(SqlTokenKind::Symbol(')'))))
                .ok_or("it closes a parenthesis that is not open")?;
            tokens.extend(kind.clone().map(|kind| SqlToken { kind, span: at..at + length, depth }));
            depth += usize::from(kind == Some(SqlTokenKind::Symbol('(')));
            at += length;
        }
        while tokens.pop_if(|last| last.kind == SqlTokenKind::Symbol(';')).is_some() {}
        let has = |symbol| tokens.iter().any(|token| token.kind == SqlTokenKind::Symbol(symbol));
        match tokens.last() {
            _ if has(';') => Err("this must be one statement".to_owned()),
            _ if has('$') || has('?') && !lexicon.is_postgres_like => {
                Err("it has a placeholder; a post query binds a value as @column".to_owned())
            }
            _ if depth > 0 => Err("it leaves a parenthesis open".to_owned()),
            Some(last) => Ok(Self { text: text[..last.span.end].to_owned(), tokens }),
            None => Err("it holds no statement".to_owned()),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it calls a procedure, whose result cannot be a subquery.
    pub fn is_call(&self) -> bool {
        self.tokens.first().is_some_and(|first| self.is_word(first, &["call"]))
    }

    pub fn binds(&self) -> impl Iterator<Item = &Identifier> {
        self.tokens
            .iter()
            .filter_map(|token| if let SqlTokenKind::Bind(name) = &token.kind { Some(name) } else { None })
    }

    pub fn pieces(&self) -> Vec<SqlPiece<'_>> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for token in &self.tokens {
            if let SqlTokenKind::Bind(_) = &token.kind {
                pieces.extend([SqlPiece::Text(&self.text[done..token.span.start]), SqlPiece::Bind]);
                done = token.span.end;
            }
        }
        pieces.push(SqlPiece::Text(&self.text[done..]));
        pieces
    }

    fn is_word(&self, token: &SqlToken, words: &[&str]) -> bool {
        token.depth == 0
            && token.kind == SqlTokenKind::Word
            && words.iter().any(|word| word.eq_ignore_ascii_case(&self.text[token.span.clone()]))
    }

    /// Returns the query with a limit, unless it has its own. MariaDB ignores the ORDER BY of a subquery that has none.
    pub fn limited(&self, dialect: &dyn crate::sql::Dialect, rows: usize) -> String {
        let has_own = self.tokens.iter().any(|token| self.is_word(token, &["limit", "fetch", "offset", "for"]));
        let has = |word| self.tokens.iter().any(|token| self.is_word(token, &[word]));
        if has_own || has("top") && dialect.lexicon().is_transact_sql {
            return self.text.clone();
        }
        dialect.with_limit(&self.text, has("order"), rows)
    }

    /// Returns the table after FROM, if it is the only thing that the query reads rows from.
    pub fn only_table(&self) -> Option<TableRef> {
        let from = self.tokens.iter().position(|token| self.is_word(token, &["from"]))?;
        let clause: Vec<&SqlToken> = self.tokens[from + 1..]
            .iter()
            .take_while(|token| !self.is_word(token, &["where", "order", "limit", "fetch", "for"]))
            .collect();
        let combines = self
            .tokens
            .iter()
            .any(|token| self.is_word(token, &["with", "join", "union", "except", "intersect", "group", "distinct"]));
        if combines || clause.iter().any(|token| matches!(token.kind, SqlTokenKind::Symbol(',' | '('))) {
            return None;
        }
        let last = if clause.get(1).is_some_and(|token| token.kind == SqlTokenKind::Symbol('.')) {
            clause.get(2)?
        } else {
            clause.first()?
        };
        TableRef::parse(&self.text[clause[0].span.start..last.span.end]).ok()
    }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_character(c)).unwrap_or(text.len())
}

/// Returns the kind and the length of the token that `rest` starts with. Spaces and comments have no kind.
fn next_token(rest: &str, before: Option<char>, lexicon: Lexicon) -> Result<(Option<SqlTokenKind>, usize), String> {
    let Lexicon { is_mysql_like, is_postgres_like, is_transact_sql } = lexicon;
    let first = rest.chars().next().unwrap_or_default();
    let after = &rest[first.len_utf8()..];
    let through = |end: &str, skip: usize| rest[skip..].find(end).map(|at| skip + at + end.len());
    let unclosed = || format!("the text that starts {:?} is never closed", &rest[..rest.floor_char_boundary(20)]);
    let starts_line_comment = if is_mysql_like {
        first == '#' || rest.starts_with("--") && rest[2..].chars().next().is_none_or(char::is_whitespace)
    } else {
        rest.starts_with("--")
    };
    Ok(match first {
        _ if first.is_whitespace() => (None, first.len_utf8()),
        _ if starts_line_comment => (None, through("\n", 1).unwrap_or(rest.len())),
        '/' if after.starts_with('*') => {
            (None, block_comment_length(rest, is_postgres_like || is_transact_sql).ok_or_else(unclosed)?)
        }
        '\'' | '"' | '`' => {
            let has_escapes =
                is_mysql_like && first != '`' || is_postgres_like && first == '\'' && matches!(before, Some('e' | 'E'));
            (
                Some(if first == '\'' { SqlTokenKind::Other } else { SqlTokenKind::Quoted }),
                quoted_length(rest, first, has_escapes).ok_or_else(unclosed)?,
            )
        }
        '[' if is_transact_sql => (Some(SqlTokenKind::Quoted), quoted_length(rest, ']', false).ok_or_else(unclosed)?),
        '$' if is_postgres_like && !after.starts_with(|c: char| c.is_ascii_digit()) => {
            let tag = &rest[..through("$", 1).ok_or_else(unclosed)?];
            (Some(SqlTokenKind::Other), through(tag, tag.len()).ok_or_else(unclosed)?)
        }
        '@' if after.starts_with('@') => (Some(SqlTokenKind::Other), 2 + word_length(&after[1..])),
        '@' if before
            .is_some_and(|c| is_word_character(c) || "'\"`".contains(c) || is_postgres_like && "<^".contains(c)) =>
        {
            (Some(SqlTokenKind::Other), 1)
        }
        '@' if after.starts_with(|c: char| c.is_alphabetic() || "_\"`".contains(c)) => {
            let length = match after.chars().next() {
                Some(quote @ ('"' | '`')) => quoted_length(after, quote, false).ok_or_else(unclosed)?,
                _ => word_length(after),
            };
            (Some(SqlTokenKind::Bind(Identifier::parse(&after[..length])?)), 1 + length)
        }
        _ if first != '$' && is_word_character(first) => (Some(SqlTokenKind::Word), word_length(rest)),
        _ => (Some(SqlTokenKind::Symbol(first)), first.len_utf8()),
    })
}

fn quoted_length(text: &str, quote: char, has_escapes: bool) -> Option<usize> {
    let mut characters = text.char_indices().skip(1).peekable();
    while let Some((at, character)) = characters.next() {
        if character == '\\' && has_escapes {
            characters.next();
        } else if character == quote && characters.next_if(|(_, next)| *next == quote).is_none() {
            return Some(at + 1);
        }
    }
    None
}

fn block_comment_length(text: &str, nests: bool) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"*/" => (depth, at) = (depth - 1, at + 2),
            b"/*" if nests => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    const POSTGRES: Lexicon = Lexicon { is_postgres_like: true, is_mysql_like: false, is_transact_sql: false };
    const MYSQL: Lexicon = Lexicon { is_postgres_like: false, is_mysql_like: true, is_transact_sql: false };

    fn binds(text: &str, lexicon: Lexicon) -> Vec<String> {
        SqlText::parse(text, lexicon).unwrap().binds().map(|name| name.text.clone()).collect()
    }

    #[test]
    fn an_at_sign_binds_only_in_code() {
        let text = r#"UPDATE t SET "@a" = 'it''s @b', c = E'\' @c', d = $x$ @d $x$ /* @e /* @f */ @g */ WHERE tags @> x AND y <@z AND v @@w AND id=@id AND n = @"net weight"; -- @h"#;
        assert_eq!(binds(text, POSTGRES), ["id", "net weight"]);
        assert_eq!(
            binds("DELETE FROM t WHERE a = '\\' @b' AND @@autocommit AND n <@qty AND x--@y # @z", MYSQL),
            ["qty", "y"]
        );
    }

    #[test]
    fn what_is_not_one_whole_statement_is_refused() {
        for text in [
            "SELECT 1; SELECT 2",
            "SELECT 'a",
            "SELECT (1",
            "SELECT 1) t --",
            "SELECT ?",
            "/* ü",
            "-- nothing",
            "SELECT @\"",
        ] {
            assert!(SqlText::parse(text, MYSQL).is_err(), "{text}");
        }
    }

    #[test]
    fn fuzzed_text_is_refused_or_cut_only_at_its_binds() {
        let samples = [
            r#"UPDATE t SET c = E'\' @c', d = $x$ @d $x$ /* /* @f */ */ WHERE y <@z AND n = @"net weight"; -- @h"#,
            "DELETE FROM t WHERE a = '\\' @b' AND @@autocommit AND n = @`a``b` AND x--@y # @z",
            "SELECT extract(year FROM at) FROM shop.\"my orders\" o WHERE id IN (SELECT a FROM b, c) LIMIT 5;",
        ];
        let is_read = |text: &str, lexicon| {
            let Ok(parsed) = SqlText::parse(text, lexicon) else { return false };
            drop((parsed.only_table(), parsed.limited(&crate::sql::Sqlite, 1)));
            assert!(text.starts_with(parsed.as_str()));
            assert_eq!(parsed.pieces().len(), parsed.binds().count() * 2 + 1);
            assert!(SqlText::parse(parsed.as_str(), lexicon).is_ok_and(|again| again.binds().eq(parsed.binds())));
            true
        };
        crate::fuzzer::fuzz_text(&samples, |text| {
            [POSTGRES, MYSQL, Lexicon::default()].map(|lexicon| is_read(text, lexicon)).contains(&true)
        });
    }

    #[test]
    fn the_only_table_is_found() {
        let table = |text| SqlText::parse(text, POSTGRES).unwrap().only_table().map(|table| table.to_string());
        assert_eq!(
            table("SELECT extract(year FROM at), o.* FROM shop.\"my orders\" o WHERE id IN (SELECT a FROM b, c)")
                .as_deref(),
            Some("shop.my orders")
        );
        assert_eq!(
            [
                table("SELECT * FROM a, b"),
                table("SELECT * FROM a JOIN b USING (id)"),
                table("SELECT * FROM (SELECT 1) a")
            ],
            [None, None, None]
        );
    }
}
