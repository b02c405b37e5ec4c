//! On-demand machines that were bought only because spot had failed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Groups;
use crate::model::{GroupId, InstanceId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fallbacks(BTreeMap<InstanceId, GroupId>);

impl Fallbacks {
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &GroupId> {
        self.0.values()
    }

    pub fn contains(&self, machine: &InstanceId) -> bool {
        self.0.contains_key(machine)
    }

    pub fn add(&mut self, group: &GroupId, machines: Vec<InstanceId>) {
        self.0.extend(machines.into_iter().map(|machine| (machine, group.clone())));
    }

    /// Those of another process that still run. The first read of a group may be yet to come.
    pub fn adopt(&mut self, theirs: Self, groups: &Groups) -> Self {
        let (known, unread) =
            theirs.0.into_iter().partition(|(_, group)| groups.contains_key(group));
        self.0.extend::<BTreeMap<_, _>>(known);
        self.forget(groups);
        Self(unread)
    }

    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    pub fn forget(&mut self, groups: &Groups) {
        self.0.retain(|machine, group| may_run(machine, group, groups));
    }
}

pub fn may_run(machine: &InstanceId, group: &GroupId, groups: &Groups) -> bool {
    groups.get(group).is_some_and(|tracked| {
        tracked.group.instances.as_ref().is_none_or(|all| all.contains(machine))
    })
}
