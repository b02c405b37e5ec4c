//! What an operator has paid for in advance.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::Pattern;
use crate::model::NodeGroup;

#[derive(Clone, Debug, PartialEq)]
pub struct Commitment {
    pub name: String,
    pub groups: Option<Pattern>,
    pub instance_types: Option<Pattern>,
    pub amount: f64,
    pub unit: CommitmentUnit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CommitmentUnit {
    Nodes,
    Vcpus,
    Hourly,
}

impl Commitment {
    pub fn covers(&self, group: &NodeGroup) -> bool {
        self.groups.as_ref().is_none_or(|groups| groups.selects(group))
            && self.covers_types_of(group)
    }

    /// We can't tell which of its types a group will launch, so all must match.
    pub fn covers_types_of(&self, group: &NodeGroup) -> bool {
        self.instance_types.as_ref().is_none_or(|types| {
            let mut machines = group.machines().iter();
            machines.len() > 0
                && machines.all(|machine| types.matches(machine.instance_type.as_ref()))
        })
    }
}
