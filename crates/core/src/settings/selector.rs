//! Which groups and nodes a setting is for.

use regex::Regex;

use crate::model::{Candidate, GroupId, Labels, NodeGroup};

/// Every part that is set must match.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    pub groups: Option<Pattern>,
    pub labels: Labels,
}

impl Selector {
    /// `group` is the candidate's, if it has been read.
    pub fn matches(&self, candidate: &Candidate, group: Option<&NodeGroup>) -> bool {
        let named = |groups: &Pattern| match group {
            Some(group) => groups.selects(group),
            None => groups.selects_id(&candidate.group),
        };
        self.groups.as_ref().is_none_or(named) && self.has_labels(&candidate.template.labels)
    }

    pub fn selects(&self, group: Option<&NodeGroup>, labels: &Labels) -> bool {
        self.groups.as_ref().is_none_or(|groups| group.is_some_and(|group| groups.selects(group)))
            && self.has_labels(labels)
    }

    fn has_labels(&self, labels: &Labels) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// Regular expressions, of which one must match the whole name.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<(String, Regex)>);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, regex::Error> {
        // Checked alone first: `a)|(b` would parse once wrapped, and escape the anchors.
        Regex::new(pattern)?;
        Ok(Self(vec![(pattern.into(), Regex::new(&format!("^(?:{pattern})$"))?)]))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|(_, regex)| regex.is_match(name))
    }

    /// By its id, or by its name.
    pub fn selects(&self, group: &NodeGroup) -> bool {
        self.matches(group.id.as_ref()) || self.matches(group.name())
    }

    pub fn selects_id(&self, id: &GroupId) -> bool {
        self.matches(id.as_ref()) || self.matches(id.name())
    }

    /// Those of its expressions that match none of these names.
    pub fn unmatched(&self, names: &[&str]) -> Vec<&str> {
        let idle =
            self.0.iter().filter(|(_, regex)| !names.iter().any(|name| regex.is_match(name)));
        idle.map(|(text, _)| text.as_str()).collect()
    }
}

impl FromIterator<Self> for Pattern {
    fn from_iter<I: IntoIterator<Item = Self>>(patterns: I) -> Self {
        Self(patterns.into_iter().flat_map(|pattern| pattern.0).collect())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(|(text, _)| text).eq(other.0.iter().map(|(text, _)| text))
    }
}
