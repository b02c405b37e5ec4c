//! The watch of pods that have no node.

use std::collections::HashSet;

use futures::{Stream, StreamExt, future};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use spot_expander_core::model::Role;
use spot_expander_core::record::{PodEvent, PodIdentity};

use super::{Cluster, cache, pod};

impl Cluster {
    /// A pod that is bound leaves the watch just as one that is deleted does, but only the latter is
    /// marked for deletion first.
    pub fn watch_pending(&self) -> impl Stream<Item = PodEvent> {
        let mut listed = HashSet::new();
        let events =
            self.watch::<Pod>("pending pods:list,watch", "spec.nodeName=,status.phase=Pending");
        events.filter_map(move |event| {
            future::ready(match event {
                Event::Init => {
                    listed.clear();
                    Some(PodEvent::Listed(None))
                }
                Event::InitDone => Some(PodEvent::Listed(Some(std::mem::take(&mut listed)))),
                Event::InitApply(pod) => {
                    listed.insert(identity(&pod).key());
                    news_of(&pod)
                }
                Event::Apply(pod) => news_of(&pod),
                Event::Delete(pod) if pod.metadata.deletion_timestamp.is_some() => news_of(&pod),
                Event::Delete(pod) => Some(PodEvent::Bound(identity(&pod).key())),
            })
        })
    }
}

fn news_of(pod: &Pod) -> Option<PodEvent> {
    let spec = pod.spec.as_ref()?;
    if pod.metadata.deletion_timestamp.is_some() {
        Some(PodEvent::Deleted(identity(pod).key()))
    } else if spec.node_name.as_ref().is_some_and(|name| !name.is_empty()) {
        Some(PodEvent::Bound(identity(pod).key()))
    } else {
        let since =
            unschedulable_since(pod).filter(|_| pod::role(pod, spec, true) == Role::Work)?;
        Some(PodEvent::Unschedulable { pod: identity(pod), since })
    }
}

fn unschedulable_since(pod: &Pod) -> Option<Timestamp> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let condition = conditions
        .find(|it| it.type_ == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable"))?;
    Some(condition.last_transition_time.as_ref().or(pod.metadata.creation_timestamp.as_ref())?.0)
}

fn identity(pod: &Pod) -> PodIdentity {
    PodIdentity { name: cache::name(pod), uid: pod.uid().unwrap_or_default() }
}
