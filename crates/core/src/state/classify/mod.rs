//! Reads a cloud's error text. Each cloud is an ordered table of rules; the first match wins.

mod aws;
mod azure;
mod gcp;

pub use aws::aws;
pub use azure::azure;
pub use gcp::gcp;
use regex::Regex;

use crate::model::{Diagnosis, FailureClass, ScopeKind, sanitize};

/// For a text whose cloud is not known: the first reading that makes sense of it.
pub fn any(code: Option<&str>, message: &str) -> Diagnosis {
    let readings = [aws, azure, gcp].map(|classify| classify(code, message));
    // Each cloud ends in broad rules for these, which would claim another's texts.
    let vagueness = |said: &Diagnosis| match said.class {
        FailureClass::Unknown => 3,
        FailureClass::None => 2,
        FailureClass::Config | FailureClass::Transient => 1,
        _ => 0,
    };
    readings
        .into_iter()
        .min_by_key(vagueness)
        .unwrap_or(Diagnosis::new(FailureClass::Unknown, ScopeKind::Group))
}

/// A pattern over the code and message in lower case, and what it means.
type Rule = (FailureClass, ScopeKind, &'static str);

struct Rules(Vec<(FailureClass, ScopeKind, Regex)>);

impl Rules {
    fn new(table: &[Rule]) -> Self {
        Self(table.iter().map(|&(class, reach, rule)| (class, reach, pattern(rule))).collect())
    }

    fn diagnose(&self, text: &str) -> Diagnosis {
        match self.0.iter().find(|(_, _, rule)| rule.is_match(text)) {
            Some(&(class, reach, _)) => Diagnosis::new(class, reach),
            None => Diagnosis::new(FailureClass::Unknown, ScopeKind::Group),
        }
    }
}

/// White space in a pattern is layout; `_` stands for a space, or none, so that one spelling
/// covers both `InsufficientCapacity` and "insufficient capacity".
#[expect(clippy::expect_used, reason = "the patterns are literals, and tests compile them all")]
fn pattern(rule: &str) -> Regex {
    Regex::new(&format!("(?x){}", rule.replace('_', r"[\x20_-]?"))).expect("a valid pattern")
}

fn normalise(code: Option<&str>, message: &str) -> String {
    format!("{} {}", sanitize(code.unwrap_or_default()), sanitize(message)).to_lowercase()
}

fn capture<T: for<'a> From<&'a str>>(pattern: &Regex, text: &str) -> Option<T> {
    Some(pattern.captures(text)?.get(1)?.as_str().into())
}

#[cfg(test)]
mod tests;
