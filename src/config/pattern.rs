use super::Parse;

/// A regular expression that must match a whole name, as Java's do in Kafka's settings.
#[derive(Clone, Debug)]
pub struct Pattern(regex::Regex);

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl Parse for Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        // By itself first, since `a)(b` would be valid once it is wrapped.
        let whole = regex::Regex::new(text).and_then(|_| regex::Regex::new(&format!("^(?:{text})$")));
        whole.map(Self).map_err(|error| {
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{text:?} is not a regular expression: {reason}")
        })
    }
}
