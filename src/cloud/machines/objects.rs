//! What both kinds of machine objects are read into, and the fields that they share.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use spot_expander_core::model::{
    Diagnosis, FailureClass, InstanceId, Labels, LaunchFailure, NodeGroup, Provider, ScopeKind,
    Tags, Zone, sanitize,
};
use spot_expander_core::state::classify;

use super::api::Kind;

/// A group without its machines.
#[derive(Clone)]
pub struct Found {
    pub group: NodeGroup,
    pub kind: Kind<'static>,
    pub name: String,
    pub provider: Provider,
    /// The labels that its Machines have.
    pub selector: Labels,
    /// A Cluster API pool may have no Machines, and then lists its instances and fails itself.
    pub pool: Option<MachinePool>,
}

#[derive(Clone)]
pub struct MachinePool {
    pub instances: Vec<InstanceId>,
    pub failure: Option<Failure>,
}

#[derive(Clone)]
pub struct Failure {
    pub at: Timestamp,
    pub message: String,
    pub kind: Certainty,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    /// The provider calls it a lack of resources, which cluster-autoscaler reacts to at once.
    Exhausted,
    /// The provider has given up, which cluster-autoscaler reacts to under v1beta1.
    Terminal,
    Failed,
    /// Perhaps only a report of progress.
    NotReady,
}

impl Found {
    pub fn selects(&self, labels: &Labels) -> bool {
        !self.selector.is_empty()
            && self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

impl Failure {
    pub fn read(&self, of: &Found) -> Option<LaunchFailure> {
        use FailureClass::{Capacity, Network, Price, Quota, Unknown};
        let diagnosis = match (classify::on(of.provider, None, &self.message), self.kind) {
            (Diagnosis { class: Unknown, .. }, Certainty::Exhausted) => {
                Diagnosis::new(Capacity, ScopeKind::Pool)
            }
            (said, Certainty::NotReady)
                if ![Capacity, Price, Quota, Network].contains(&said.class) =>
            {
                return None;
            }
            (said, _) => said,
        };
        let lingers = !matches!(self.kind, Certainty::Exhausted | Certainty::Terminal);
        Some(LaunchFailure { at: self.at, message: sanitize(&self.message), diagnosis, lingers })
    }
}

pub fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

pub fn replicas(object: &DynamicObject) -> u32 {
    object.data["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
}

/// Whether this count of its status is below that of all its Machines.
pub fn is_behind(object: &DynamicObject, count: &str) -> bool {
    let [some, all] = [count, "replicas"].map(|key| object.data["status"][key].as_u64());
    some.zip(all).is_some_and(|(some, all)| some < all)
}

pub fn selector(object: &DynamicObject) -> Labels {
    let labels = object.data.pointer("/spec/selector/matchLabels").cloned().unwrap_or_default();
    serde_json::from_value(labels).unwrap_or_default()
}

pub fn tags(object: &DynamicObject) -> Tags {
    Tags::read(object.annotations().iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

/// Groups that name none draw on the same zones, whichever those are.
pub fn zones<'a>(named: impl IntoIterator<Item = &'a str>) -> Vec<Zone> {
    let zones: Vec<_> = named.into_iter().map(Zone::from).collect();
    if zones.is_empty() { vec![Zone::any()] } else { zones }
}
