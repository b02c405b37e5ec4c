//! What each running machine saves because of us. A saving lasts only as long as its machine, as
//! nothing else shows how long the work that it was made on goes on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Groups, Savings, Usage, may_run};
use crate::model::{GroupId, InstanceId, is_default};

/// This keeps the ledger within a config map. Further machines go without.
const MAX_MACHINES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Credits(BTreeMap<InstanceId, Credit>);

/// In fractions of the machine's price. The first format has the first two fields as a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credit {
    pub group: GroupId,
    /// What our pick would have saved, where cluster-autoscaler bought this against it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shadow: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub saved_by: Savings,
}

impl Credits {
    pub fn add(&mut self, machine: InstanceId, credit: Credit) {
        self.combine(machine, credit, |own, more| own + more);
    }

    /// Another replica's, which may be the same credits or later ones.
    pub fn adopt(&mut self, theirs: Self) {
        let larger = |own: f64, their: f64| if own.abs() < their.abs() { their } else { own };
        theirs.0.into_iter().for_each(|(machine, credit)| self.combine(machine, credit, larger));
    }

    fn combine(&mut self, machine: InstanceId, credit: Credit, with: impl Fn(f64, f64) -> f64) {
        if let Some(own) = self.0.get_mut(&machine) {
            own.shadow = with(own.shadow, credit.shadow);
            own.saved_by.combine(credit.saved_by, with);
        } else if self.0.len() < MAX_MACHINES {
            self.0.insert(machine, credit);
        }
    }

    /// The first read of a group may be yet to come.
    pub fn forget(&mut self, groups: &Groups) {
        self.0
            .retain(|machine, credit| groups.is_empty() || may_run(machine, &credit.group, groups));
    }

    /// Adds what they come to in an hour.
    pub fn add_to(&self, hourly: &mut BTreeMap<GroupId, Usage>) {
        for Credit { group, shadow, saved_by } in self.0.values() {
            let Some(usage) = hourly.get_mut(group) else { continue };
            let price = usage.cost / usage.node_hours.max(1.0);
            usage.shadow_saving += shadow.max(0.0) * price;
            usage.shadow_extra_cost += (-shadow).max(0.0) * price;
            usage.saved_by.combine(*saved_by, |sum, share| sum + share * price);
        }
    }
}
