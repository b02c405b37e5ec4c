//! The labels that Nodes and templates have had, to tell a selector that is misspelt.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Labels;

const MAX_KEYS: usize = 1000;
/// A label with more, such as a host name, is taken to have any value.
const MAX_VALUES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SeenLabels(BTreeMap<String, BTreeSet<String>>);

impl SeenLabels {
    pub fn note(&mut self, labels: &Labels) {
        for (key, value) in labels {
            if !self.has(key, value) {
                self.0.entry(key.clone()).or_default().insert(value.clone());
            }
        }
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        let values = self.0.get(key);
        values
            .map_or(self.0.len() >= MAX_KEYS, |all| all.len() >= MAX_VALUES || all.contains(value))
    }

    /// Each as `key: value`.
    pub fn pairs(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .flat_map(|(key, values)| values.iter().map(move |value| format!("{key}: {value}")))
    }
}
