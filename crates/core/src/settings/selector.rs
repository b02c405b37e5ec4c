//! Which groups and nodes a setting is for.

use regex::Regex;

use crate::model::{Candidate, GroupId, Labels};

/// Every part that is set must match.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    pub groups: Option<Pattern>,
    pub labels: Labels,
}

impl Selector {
    pub fn matches(&self, candidate: &Candidate) -> bool {
        self.selects(Some(&candidate.group), &candidate.template.labels)
    }

    pub fn selects(&self, group: Option<&GroupId>, labels: &Labels) -> bool {
        self.groups
            .as_ref()
            .is_none_or(|groups| group.is_some_and(|id| groups.matches(id.as_ref())))
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// A regular expression that must match the whole name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, regex::Error> {
        // Checked alone first: `a)|(b` would parse once wrapped, and escape the anchors.
        Regex::new(pattern)?;
        Regex::new(&format!("^(?:{pattern})$")).map(Self)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}
