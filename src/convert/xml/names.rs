//! Column names as element names. As in SQL/XML, a character that a name cannot hold becomes `_xHHHH_`.

use std::borrow::Cow;
use std::fmt::Write;

pub fn escape(name: &str) -> Cow<'_, str> {
    let stays = |(at, letter): (usize, char)| match letter {
        '_' => !name[at..].starts_with("_x"),
        '0'..='9' | '.' | '-' => at > 0,
        // The letters that every edition of XML allows.
        _ => letter.is_ascii_alphabetic() || ('\u{c0}'..='\u{ff}').contains(&letter) && letter.is_alphabetic(),
    };
    if name.char_indices().all(stays) {
        return name.into();
    }
    let mut escaped = String::new();
    for (at, letter) in name.char_indices() {
        if stays((at, letter)) {
            escaped.push(letter);
        } else {
            _ = write!(escaped, "_x{:04X}_", u32::from(letter));
        }
    }
    escaped.into()
}

pub fn unescape(name: &str) -> String {
    let (mut plain, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once("_x") {
        plain.push_str(before);
        let digits = after.bytes().take(7).position(|byte| byte == b'_').filter(|count| *count >= 4);
        let letter = digits.and_then(|count| char::from_u32(u32::from_str_radix(&after[..count], 16).ok()?));
        match letter.zip(digits) {
            Some((letter, count)) => {
                plain.push(letter);
                rest = &after[count + 1..];
            }
            None => {
                plain.push_str("_x");
                rest = after;
            }
        }
    }
    plain + rest
}
