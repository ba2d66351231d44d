//! What takes the place of a match, as Java writes it.

use regex::Regex;

/// Translates a replacement for [`Regex::replace`]. The error says what is wrong with it.
pub fn template(regex: &Regex, replacement: &str) -> Result<String, String> {
    let (mut template, mut letters) = (String::new(), replacement.chars().peekable());
    let group_count = regex.captures_len();
    while let Some(letter) = letters.next() {
        if letter != '$' {
            let literal = if letter == '\\' { letters.next().ok_or("it ends in a backslash")? } else { letter };
            template.extend((literal == '$').then_some('$').into_iter().chain([literal]));
            continue;
        }
        let group = if letters.next_if_eq(&'{').is_some() {
            let name: String = letters.by_ref().take_while(|letter| *letter != '}').collect();
            Some(name).filter(|name| regex.capture_names().any(|known| known == Some(name)))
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
        template += &format!("${{{}}}", group.ok_or("a $ names no group of the regex; write \\$ for the sign itself")?);
    }
    Ok(template)
}
