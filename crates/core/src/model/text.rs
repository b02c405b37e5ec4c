//! Text for people.

use std::time::Duration;

use std::hash::Hasher;

use fnv::FnvHasher;
use jiff::SignedDuration;

const LONGEST: usize = 600;

/// Outside text as one bounded line that can't move a cursor, forge a log line or reverse itself.
pub fn sanitize(text: &str) -> String {
    one_line(text, LONGEST)
}

/// Outside text that keeps its lines and spaces, and can do no more than that.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| *c == '\n' || !is_unsafe(*c)).collect()
}

/// Stands for a long id in what is stored, and is the same in every release.
pub fn digest(text: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

pub(crate) fn one_line(text: &str, longest: usize) -> String {
    let mut line: String = text
        .split(|c: char| c.is_whitespace() || is_unsafe(c))
        .filter(|word| !word.is_empty())
        .flat_map(|word| std::iter::once(' ').chain(word.chars()))
        .skip(1)
        .take(longest)
        .collect();
    line.truncate(line.trim_end().len());
    line
}

/// JSON that is as safe to print, and means the same.
pub fn escape_json(json: &str) -> String {
    let escaped = |c: char| {
        if is_unsafe(c) && c > '~' { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
    };
    json.chars().map(escaped).collect()
}

/// Controls, what changes the direction of text or breaks its line, and what XML forbids.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// A duration in whole seconds, as the config file would spell it: `1m 30s`.
pub fn brief(duration: Duration) -> String {
    let seconds = i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
    format!("{:#}", SignedDuration::from_secs(seconds))
}

/// "1 pod", "2 pods".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reads `90s`, `1m30s`, `1.5m` or `2 hours`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    text.trim().to_lowercase().parse::<SignedDuration>().ok()?.try_into().ok()
}

/// Reads `25%` as 0.25. The sign is required: a bare 0.5 could mean half, or half a percent.
pub fn parse_percent(text: &str) -> Option<f64> {
    let percent: f64 = text.trim().strip_suffix('%')?.trim().parse().ok()?;
    (0.0..=100.0).contains(&percent).then_some(percent / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_spaces() {
        assert_eq!(sanitize(" no\n  - room\u{1b}[2J\u{202e}left\r\n"), "no - room [2J left");
    }

    #[test]
    fn json_keeps_its_meaning_and_no_character_that_plain_text_loses() {
        let name = "a\u{1b}\u{7f}\u{9b}\u{200f}\u{202e}\u{ffff}é";
        let json = escape_json(&serde_json::to_string(name).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), name);
        assert_eq!((sanitize(&json), sanitize(name)), (json, "a é".into()));
    }

    #[test]
    fn a_cut_between_words_leaves_no_space_for_a_second_cleaning_to_remove() {
        let word = "x".repeat(LONGEST - 1);
        assert_eq!(sanitize(&format!("{word} more")), word);
    }

    #[test]
    fn long_text_is_cut_on_a_character() {
        assert_eq!(sanitize(&"é".repeat(10_000)), "é".repeat(LONGEST));
    }
}
