//! Reads a cloud's error text. Each cloud is an ordered table of rules; the first match wins.

mod aws;
mod azure;
mod gcp;

use std::sync::LazyLock;

pub use aws::aws;
pub use azure::azure;
pub use gcp::gcp;
use regex::Regex;

use crate::model::{Diagnosis, FailureClass, Provider, ScopeKind, one_line};

/// Far more than we show, as Azure's controllers put hundreds of characters of names first.
const LONGEST: usize = 8000;
/// How cluster-autoscaler ends a text that it has cut.
const CUT: &str = "<truncated>";

/// What surrounds a cloud's own words: links, resource ids, and an SDK's account of its retries.
static WRAPPING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(https?://|/subscriptions/)[^\s"'<>,)\]]*
         | exceeded_maximum_number_of_attempts | retry_quota_exceeded | failed_to_get_rate_limit_token
         | context_(deadline_exceeded|cancell?ed)"#,
    )
});

/// Stockouts of the other clouds that Gardener and Cluster API run on.
static ELSEWHERE: LazyLock<Rules> = LazyLock::new(|| {
    Rules::new(&[(FailureClass::Capacity, ScopeKind::Pool, "(no|out_of)_stock | no_valid_host")])
});

pub fn on(provider: Provider, code: Option<&str>, message: &str) -> Diagnosis {
    match provider {
        Provider::Aws => aws(code, message),
        Provider::Azure => azure(code, message),
        Provider::Gcp => gcp(code, message),
        Provider::Other => any(code, message),
    }
}

/// For a text whose cloud is not known: the reading that says most about it.
fn any(code: Option<&str>, message: &str) -> Diagnosis {
    // Each cloud ends in broad rules for these, which would claim another's texts.
    let vagueness = |said: &Diagnosis| match (said.class, said.reach) {
        (FailureClass::Unknown, _) => 4,
        (FailureClass::None, _) => 3,
        (FailureClass::Config | FailureClass::Transient, _) => 2,
        (FailureClass::Quota, ScopeKind::Group) => 1,
        _ => 0,
    };
    let readings = [aws, azure, gcp].map(|classify| classify(code, message));
    let elsewhere = ELSEWHERE.diagnose(&normalise(code, message));
    readings.into_iter().chain([elsewhere]).min_by_key(vagueness).unwrap_or_else(unknown)
}

fn unknown() -> Diagnosis {
    Diagnosis::new(FailureClass::Unknown, ScopeKind::Group)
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
            // The cause may have been in the part that was cut, and `config` is backed off longest.
            Some((FailureClass::Config, ..)) if text.ends_with(CUT) => unknown(),
            Some(&(class, reach, _)) => Diagnosis::new(class, reach),
            None => unknown(),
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
    let [code, message] = [code.unwrap_or_default(), message].map(|text| one_line(text, LONGEST));
    WRAPPING.replace_all(&format!("{code} {message}").to_lowercase(), "").into_owned()
}

fn capture<T: for<'a> From<&'a str>>(pattern: &Regex, text: &str) -> Option<T> {
    Some(pattern.captures(text)?.get(1)?.as_str().into())
}

#[cfg(test)]
mod tests;
