//! What the operator can ask of decay.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::Selector;

#[derive(Clone, Debug, PartialEq)]
pub struct DecaySet {
    pub name: String,
    pub selector: Selector,
    pub dimension: Dimension,
    pub curve: Curve,
    /// Pods below it are not demand.
    pub min_priority: i32,
    /// A held node may give way to smaller ones.
    pub swap: bool,
    pub dry_run: bool,
}

impl DecaySet {
    pub fn of_all(dimension: Dimension, curve: Curve) -> Self {
        let (name, selector) = ("all".into(), Selector::default());
        Self { name, selector, dimension, curve, min_priority: 0, swap: false, dry_run: false }
    }

    /// A value in another dimension would mean nothing.
    pub fn key(&self) -> String {
        format!("{}.{}", self.name, self.dimension)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Dimension {
    #[default]
    Nodes,
    Cpu,
    Memory,
    Pods,
}

/// Both run towards zero, and not towards demand: a floor that leant on demand would drop with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// Big steps first.
    HalfLife(Duration),
    /// Holds, and then falls ever faster, to nothing after this long.
    Over(Duration),
}
