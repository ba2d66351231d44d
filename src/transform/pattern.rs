//! Regular expressions and replacements as Java reads them, short of look-around and back-references.

use regex::{Regex, RegexBuilder};

use crate::config::Parse;

const MOST_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Pattern {
    anywhere: Regex,
    whole: Regex,
}

impl Parse for Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let text = without_quoting(text);
        let compile = |text: &str| {
            RegexBuilder::new(text).size_limit(MOST_COMPILED_BYTES).build().map_err(|error| {
                let reason = error.to_string();
                let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("this is not a regular expression that rowferry reads: {reason}")
            })
        };
        Ok(Self { anywhere: compile(&text)?, whole: compile(&format!("^(?:{text})$"))? })
    }
}

/// Spells out what stands between `\Q` and `\E`.
fn without_quoting(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            plain.push_str(&regex::escape(literal));
            rest = after;
        } else {
            let (escaped, after) = after.split_at(after.ceil_char_boundary(1));
            plain.extend(["\\", escaped]);
            rest = after;
        }
    }
    plain + rest
}

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        self.whole.is_match(text)
    }

    /// Translates a replacement for [`Self::replace_first`]. The error says what is wrong with it.
    pub fn template(&self, replacement: &str) -> Result<String, String> {
        let (mut template, mut letters) = (String::new(), replacement.chars().peekable());
        let group_count = self.anywhere.captures_len();
        while let Some(letter) = letters.next() {
            if letter != '$' {
                let literal = if letter == '\\' { letters.next().ok_or("it ends in a backslash")? } else { letter };
                template.extend((literal == '$').then_some('$').into_iter().chain([literal]));
                continue;
            }
            let group = if letters.next_if_eq(&'{').is_some() {
                let name: String = letters.by_ref().take_while(|letter| *letter != '}').collect();
                Some(name).filter(|name| self.anywhere.capture_names().any(|known| known == Some(name)))
            } else {
                // Digits belong to the number for as long as there is such a group.
                let mut number = None;
                while let Some(digit) = letters.peek().and_then(|letter| letter.to_digit(10))
                    && let longer = number.unwrap_or(0) * 10 + digit as usize
                    && longer < group_count
                {
                    number = Some(longer);
                    letters.next();
                }
                number.map(|number| number.to_string())
            };
            template +=
                &format!("${{{}}}", group.ok_or("a $ names no group of the regex; write \\$ for the sign itself")?);
        }
        Ok(template)
    }

    pub fn replace_first(&self, text: &str, template: &str) -> String {
        self.anywhere.replace(text, template).into_owned()
    }
}
