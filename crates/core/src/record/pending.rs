//! The pods that wait for a node. A wait runs from when the scheduler found the pod unschedulable
//! until it is bound.
//!
//! Where the pods can't be watched, we know only those of requests, and a wait ends when the nodes
//! for it have come. If that pod is asked about again, the same wait goes on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{GroupId, NamespacedName, PodKey, PodSet, ScaleUpRequest, TimestampExt};
use crate::pick::Ranked;
use crate::state::{Observation, Waits};

/// Bounds memory. Further pods go uncounted until these are done.
const MAX_PODS: usize = 50_000;

#[derive(Debug, Default)]
pub struct PendingPods {
    pods: HashMap<PodKey, Pending>,
    is_watched: bool,
}

#[derive(Debug)]
pub struct Pending {
    pub since: Timestamp,
    /// `None` if only a request has told of it.
    pub identity: Option<PodIdentity>,
    /// Our best option for it, once we have been asked.
    pub group: Option<GroupId>,
    seen_at: Timestamp,
    /// Its wait when nodes last came for it.
    counted: Option<Duration>,
    has_nodes: bool,
}

#[derive(Clone, Debug)]
pub struct PodIdentity {
    pub name: NamespacedName,
    pub uid: String,
}

/// What the watch of pods that have no node tells.
pub enum PodEvent {
    /// All of them, or `None` once the watch has broken.
    Listed(Option<HashSet<PodKey>>),
    Unschedulable {
        pod: PodIdentity,
        since: Timestamp,
    },
    Bound(PodKey),
    Deleted(PodKey),
}

/// Those of one group, or of none.
pub struct Waiting<'a> {
    pub pods: usize,
    pub longest: &'a Pending,
}

impl PodIdentity {
    pub fn key(&self) -> PodKey {
        let NamespacedName { namespace, name } = &self.name;
        PodKey::new(namespace.as_bytes(), name.as_bytes(), self.uid.as_bytes())
    }
}

impl PendingPods {
    pub fn iter(&self) -> impl Iterator<Item = (PodKey, &Pending)> {
        self.pods.iter().filter(|(_, pod)| !pod.has_nodes).map(|(key, pod)| (*key, pod))
    }

    pub fn by_group(&self) -> BTreeMap<Option<&GroupId>, Waiting<'_>> {
        let mut groups = BTreeMap::new();
        for (_, pod) in self.iter() {
            let waiting =
                groups.entry(pod.group.as_ref()).or_insert(Waiting { pods: 0, longest: pod });
            waiting.pods += 1;
            if pod.since < waiting.longest.since {
                waiting.longest = pod;
            }
        }
        groups
    }

    pub(super) fn since(&self, pod: PodKey) -> Option<Timestamp> {
        self.pods.get(&pod).map(|pod| pod.since)
    }

    /// Returns the waits that this ends.
    pub(super) fn read(&mut self, event: PodEvent, now: Timestamp) -> Vec<Observation> {
        let ended = match event {
            PodEvent::Listed(listed) => {
                self.is_watched = listed.is_some();
                let is_gone = |key: &PodKey| listed.as_ref().is_some_and(|all| !all.contains(key));
                self.pods.extract_if(|key, _| is_gone(key)).map(|(_, pod)| pod).collect()
            }
            PodEvent::Unschedulable { pod, since } => {
                if let Some(pending) = self.entry(pod.key(), Some(since), now) {
                    (pending.identity, pending.has_nodes) = (Some(pod), false);
                }
                Vec::new()
            }
            PodEvent::Bound(pod) => Vec::from_iter(self.pods.remove(&pod)),
            // Unless cluster-autoscaler has asked, no node may ever have been able to help it.
            PodEvent::Deleted(pod) => {
                Vec::from_iter(self.pods.remove(&pod).filter(|pod| pod.group.is_some()))
            }
        };
        ended.into_iter().filter(|pod| !pod.has_nodes).map(|mut pod| pod.end(now)).collect()
    }

    pub(super) fn asked(&mut self, request: &ScaleUpRequest, ranking: &[Ranked], now: Timestamp) {
        let mut left: PodSet = request.pods_where(crate::model::PendingPod::is_real);
        for option in ranking {
            if left.is_empty() {
                return;
            }
            for pod in request.pods_in(&(&option.pods & &left)) {
                // A request may be older than the watch, and has pods that were only imagined.
                let pending = if self.is_watched {
                    self.pods.get_mut(&pod.key)
                } else {
                    self.entry(pod.key, pod.unschedulable_since, now)
                };
                if let Some(pending) = pending {
                    (pending.group, pending.has_nodes) = (Some(option.group.clone()), false);
                }
            }
            left -= &option.pods;
        }
    }

    /// Nodes have come for these. Returns the waits that this ends.
    pub(super) fn filled(&mut self, pods: &[PodKey], now: Timestamp) -> Vec<Observation> {
        let pods = pods.iter().filter(|_| !self.is_watched);
        let end = |pod: &mut Pending| (!pod.has_nodes).then(|| pod.end(now));
        pods.filter_map(|pod| self.pods.get_mut(pod).and_then(end)).collect()
    }

    /// Unwatched, a pod goes when no request has named it since then, or no raise followed the last.
    pub(super) fn forget(&mut self, since: Timestamp, waits: &Waits) {
        if !self.is_watched {
            self.pods.retain(|key, pod| {
                let is_open = pod.has_nodes || pod.identity.is_some() || waits.of(*key).is_some();
                is_open && pod.seen_at >= since
            });
        }
    }

    fn entry(
        &mut self,
        key: PodKey,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<&mut Pending> {
        if self.pods.len() >= MAX_PODS && !self.pods.contains_key(&key) {
            return None;
        }
        let pending = self.pods.entry(key).or_insert(Pending {
            since: began(since, now),
            identity: None,
            group: None,
            seen_at: now,
            counted: None,
            has_nodes: false,
        });
        pending.seen_at = now;
        Some(pending)
    }
}

/// Kubernetes cuts its times to the second, so ours is the truer where we saw the change at once.
fn began(since: Option<Timestamp>, now: Timestamp) -> Timestamp {
    since.filter(|since| now.after(*since) > Duration::from_secs(1)).unwrap_or(now)
}

impl Pending {
    fn end(&mut self, now: Timestamp) -> Observation {
        let wait = now.after(self.since);
        self.has_nodes = true;
        Observation::Waited { wait, counted: self.counted.replace(wait) }
    }
}
