//! The part of `/v1/groups` that shows the pods that wait for a node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use spot_expander_core::engine::Engine;
use spot_expander_core::model::GroupId;

#[derive(Serialize, Deserialize)]
pub struct Waiting {
    /// Our best option for them. `None` if cluster-autoscaler has not asked about them.
    pub group: Option<GroupId>,
    pub pods: usize,
    /// Of the one that has waited longest.
    pub since: Timestamp,
    pub pod: Option<String>,
}

pub fn view(engine: &Engine) -> Vec<Waiting> {
    let groups = engine.pending().by_group().into_iter().map(|(group, waiting)| Waiting {
        group: group.cloned(),
        pods: waiting.pods,
        since: waiting.longest.since,
        pod: waiting.longest.identity.as_ref().map(|pod| pod.name.to_string()),
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|waiting| waiting.since);
    groups
}
