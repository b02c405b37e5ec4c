//! Changes a YAML document that a person keeps, and leaves every other line as it was typed.
//!
//! No YAML library that we have keeps comments. So the edit goes by indentation, and the parser
//! then confirms that the result means what was wanted.

use std::ops::Range;

use anyhow::{anyhow, ensure};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::config;

const WIDTH: usize = 110;
/// The keys that a reader looks for first. The rest follow in the order of the alphabet.
const LEADING: [&str; 9] = [
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "alert",
    "image",
    "apiGroups",
    "resources",
    "resourceNames",
];
/// YAML 1.1, which Helm reads, takes these for no text.
const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// As Helm and kubectl read it, to which `on` is true and `0644` is octal.
pub fn parse(text: &str) -> anyhow::Result<Value> {
    // Its messages name the line and the fix.
    config::parse::<Option<IgnoredAny>>(text).map_err(|cause| anyhow!(cause))?;
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let value: Option<Value> = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| anyhow!("{}", error.without_snippet()))?;
    Ok(value.unwrap_or_default())
}

/// The lines of each document, without the `---` between them.
pub fn documents(text: &str) -> Vec<Range<usize>> {
    let (mut documents, mut start, mut offset) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        if line.strip_prefix("---").is_some_and(|rest| !is_code(rest)) {
            documents.push(start..offset);
            start = offset + line.len();
        }
        offset += line.len();
    }
    documents.push(start..offset);
    documents
}

pub fn print(value: &Value) -> String {
    joined(&children(value, 0, false))
}

/// The document, changed to mean `new`.
pub fn edit(text: &str, new: &Value) -> anyhow::Result<String> {
    let old = parse(text)?;
    if old == *new {
        return Ok(text.into());
    }
    let lines: Vec<_> = text.lines().map(str::to_owned).collect();
    let edited = block(&lines, &old, new).unwrap_or_else(|| {
        let heading = lines.iter().take_while(|line| !is_code(line)).cloned();
        heading.chain(children(new, 0, false)).collect()
    });
    let edited = joined(&edited);
    ensure!(
        parse(&edited).is_ok_and(|meaning| meaning == *new),
        "a key that must change has an anchor, so its aliases would change too: write those out"
    );
    Ok(edited)
}

/// A key with its value, or an item of a list.
struct Piece<'a> {
    /// The comments and blank lines before it.
    gap: &'a [String],
    body: &'a [String],
}

/// `None` unless the lines are a map or a list in block style, and `new` is one of that kind.
fn block(lines: &[String], old: &Value, new: &Value) -> Option<Vec<String>> {
    let first = lines.iter().find(|line| is_code(line))?;
    let column = indent(first);
    let opens = |line: &str| if old.is_array() { is_item(line) } else { key(line).is_some() };
    let starts: Vec<_> =
        (0..lines.len()).filter(|&at| indent(&lines[at]) == column && opens(&lines[at])).collect();
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (&start, &next) in starts.iter().zip(starts.iter().skip(1).chain([&lines.len()])) {
        let belongs =
            |line: &String| is_code(line) || !line.trim().is_empty() && indent(line) > column;
        let end = start + 1 + lines[start..next].iter().rposition(belongs)?;
        pieces.push(Piece { gap: &lines[done..start], body: &lines[start..end] });
        done = end;
    }
    let edited = match (old, new) {
        _ if !opens(first) || is_empty(new) => return None,
        (Value::Object(old), Value::Object(new)) => map(&pieces, old, new, column),
        (Value::Array(old), Value::Array(new)) if old.len() == pieces.len() => {
            list(&pieces, old, new, column)
        }
        _ => return None,
    };
    Some([&edited, &lines[done..]].concat())
}

fn map(
    pieces: &[Piece],
    old: &Map<String, Value>,
    new: &Map<String, Value>,
    column: usize,
) -> Vec<String> {
    let (mut lines, mut added) = (Vec::new(), new.clone());
    added.retain(|name, value| old.get(name) != Some(value));
    for Piece { gap, body } in pieces {
        let (name, rest) = key(&body[0]).unwrap_or_default();
        lines.extend_from_slice(gap);
        match (old.get(name), added.remove(name)) {
            (Some(old), Some(new)) => match block(&body[1..], old, &new).filter(|_| opens(rest)) {
                Some(inner) => lines.extend([&body[..1], &inner].concat()),
                None => lines.extend(with_comments(entry(name, &new, column, false), body, old)),
            },
            (Some(old), None) if !new.contains_key(name) => {
                let comments = body[1..].iter().take_while(|it| !is_code(it) && !old.is_string());
                lines.extend(comments.cloned());
            }
            _ => lines.extend_from_slice(body),
        }
    }
    lines.extend(children(&added.into(), column, false));
    lines
}

fn list(pieces: &[Piece], old: &[Value], new: &[Value], column: usize) -> Vec<String> {
    let identity = |item: &Value| {
        [&item["kind"], &item["metadata"]["name"], &item["name"], &item["alert"]].map(Value::clone)
    };
    let mut unused: Vec<_> = old.iter().zip(pieces).collect();
    let mut lines = Vec::new();
    for value in new {
        let same = unused.iter().position(|(old, _)| *old == value);
        let is_alike = |old: &Value| identity(old) == identity(value) && !new.contains(old);
        let alike = || unused.iter().position(|(old, _)| is_alike(old));
        let Some((old, Piece { gap, body })) = same.or_else(alike).map(|at| unused.remove(at))
        else {
            lines.extend(item(value, column));
            continue;
        };
        lines.extend_from_slice(gap);
        let mut inner = body.to_vec();
        inner[0] = inner[0].replacen('-', " ", 1);
        lines.extend(match block(&inner, old, value) {
            _ if old == value => body.to_vec(),
            Some(inner) => dashed(inner, column),
            None => with_comments(item(value, column), body, old),
        });
    }
    lines
}

/// Adds those of the lines that `fresh` replaces.
fn with_comments(mut fresh: Vec<String>, body: &[String], old: &Value) -> Vec<String> {
    let is_unquoted =
        |before: &str| ['"', '\''].iter().all(|&mark| before.split(mark).count() % 2 == 1);
    if let Some((at, _)) = body[0].match_indices(" #").find(|(at, _)| is_unquoted(&body[0][..*at]))
    {
        fresh[0] += &body[0][at..];
    }
    // In a block of text, such a line is no comment.
    let comments = body[1..].iter().filter(|line| !is_code(line) && !old.is_string());
    fresh.splice(1..1, comments.cloned());
    fresh
}

fn children(value: &Value, column: usize, is_nested: bool) -> Vec<String> {
    match value {
        Value::Object(map) => {
            sorted(map).flat_map(|(name, value)| entry(name, value, column, is_nested)).collect()
        }
        Value::Array(list) => list.iter().flat_map(|value| item(value, column)).collect(),
        _ => Vec::new(),
    }
}

/// A map that is not nested in something new gets a line for each key, as people add to those.
fn entry(name: &str, value: &Value, column: usize, is_nested: bool) -> Vec<String> {
    let head = format!("{:column$}{}:", "", flow(&name.into()));
    if let Some(text) = value.as_str().and_then(|text| literal(&head, text, column + 2)) {
        return text;
    }
    let is_listing = value.as_array().is_some_and(|list| list.iter().any(Value::is_object));
    let may_be_short = !is_listing && (is_nested || !value.is_object());
    one_line(&head, value, may_be_short)
        .unwrap_or_else(|| [vec![head], children(value, column + 2, true)].concat())
}

fn item(value: &Value, column: usize) -> Vec<String> {
    one_line(&format!("{:column$}-", ""), value, true)
        .unwrap_or_else(|| dashed(children(value, column + 2, true), column))
}

fn dashed(mut lines: Vec<String>, column: usize) -> Vec<String> {
    match lines.first_mut().filter(|first| indent(first) > column) {
        Some(first) => first.replace_range(column..=column, "-"),
        None => lines.insert(0, format!("{:column$}-", "")),
    }
    lines
}

fn one_line(head: &str, value: &Value, may_be_short: bool) -> Option<Vec<String>> {
    // A comma ends a word only between brackets.
    let word = value.as_str().filter(|text| text.split(',').all(is_plain));
    let line = format!("{head} {}", word.map_or_else(|| flow(value), Into::into));
    let has_children = (value.is_object() || value.is_array()) && !is_empty(value);
    let fits = may_be_short && line.len() <= WIDTH && !line.contains("\\n");
    (fits || !has_children).then(|| vec![line])
}

fn literal(head: &str, text: &str, column: usize) -> Option<Vec<String>> {
    let is_printable = !text.contains(|c: char| c.is_control() && !"\n\t".contains(c));
    if !text.contains('\n') || text.trim().is_empty() || text.ends_with("\n\n") || !is_printable {
        return None;
    }
    let depth = if text.trim_start_matches('\n').starts_with(' ') { "2" } else { "" };
    let ending = if text.ends_with('\n') { "" } else { "-" };
    let indented =
        |line: &str| format!("{:1$}{line}", "", if line.is_empty() { 0 } else { column });
    Some(
        [format!("{head} |{depth}{ending}")]
            .into_iter()
            .chain(text.lines().map(indented))
            .collect(),
    )
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::String(text) if text.contains('"') && !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', "''"))
        }
        Value::Array(list) => format!("[{}]", list.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(map) if !map.is_empty() => {
            let pair = |(name, value): (&String, _)| {
                format!("{}: {}", flow(&name.as_str().into()), flow(value))
            };
            format!("{{ {} }}", sorted(map).map(pair).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./-".contains(c))
        && !RESERVED.contains(&&*text.to_lowercase())
}

fn sorted(map: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_by_key(|(name, _)| LEADING.iter().position(|it| it == name).unwrap_or(usize::MAX));
    entries.into_iter()
}

/// Of a line that begins an entry of a map: its key, and what follows the colon.
fn key(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start();
    let ends_key =
        |(at, _): &(usize, _)| line[at + 1..].chars().next().is_none_or(char::is_whitespace);
    let (at, _) = line.match_indices(':').find(ends_key)?;
    (!is_item(line) && !line.starts_with(['#', '{', '}', '[', ']']))
        .then(|| (line[..at].trim_end().trim_matches(['"', '\'']), &line[at + 1..]))
}

/// Whether the value that follows a key begins only on the next line.
fn opens(rest: &str) -> bool {
    let mut words = rest.split_whitespace().skip_while(|word| word.starts_with('&'));
    words.next().is_none_or(|word| word.starts_with('#'))
}

fn is_item(line: &str) -> bool {
    line.split_whitespace().next() == Some("-")
}

fn is_code(line: &str) -> bool {
    line.trim_start().starts_with(|c| c != '#') && line.trim_end() != "---"
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

pub fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn joined(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}
