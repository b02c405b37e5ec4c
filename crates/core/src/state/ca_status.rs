//! Cluster-autoscaler's own view of each group, as evidence. It only ever says what it has already
//! acted on, so it counts where the cloud has told us nothing.
//!
//! One of its backoffs is taken for a failure that we know of if the cloud reported one in the 4
//! minutes before. It is slower to report a time-out, so for those we look back its
//! `--max-node-provision-time` and ten minutes more. A backoff that was there at our first read is
//! dated from the group's last failure, if that is within `--max-node-group-backoff-duration`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{GroupState, Groups, classify};
use crate::model::{
    AutoscalerFlags, AutoscalerInfo, Diagnosis, FailureClass, GroupId, LaunchFailure, ScopeKind,
    Size, TimestampExt, sanitize,
};

/// It has no groups while cluster-autoscaler is starting or stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CaStatus {
    /// When the loop that wrote it began.
    pub written_at: Option<Timestamp>,
    pub groups: BTreeMap<GroupId, CaGroupStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct StatusAge {
    written_at: Timestamp,
    read_at: Timestamp,
}

/// A group's size in cluster-autoscaler's cache, as of the end of one of its loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CachedSize {
    pub size: u32,
    /// When that loop began.
    pub written_at: Timestamp,
    pub read_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaGroupStatus {
    pub size: Size,
    pub backoff: Option<CaBackoff>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaBackoff {
    /// A group with no node has no times in the status.
    pub at: Option<Timestamp>,
    pub code: String,
    pub message: String,
}

/// The latest status that could be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CaView {
    groups: BTreeMap<GroupId, CaGroupStatus>,
    /// `None` unless the status is that of a running cluster-autoscaler.
    age: Option<StatusAge>,
    /// The groups whose backoff has no time, and was there before our first read.
    inherited: BTreeSet<GroupId>,
}

impl CaStatus {
    /// `None` if it doesn't say when it was written.
    pub fn is_current(&self, flags: &AutoscalerFlags, now: Timestamp) -> Option<bool> {
        self.written_at.map(|at| now.after(at) < flags.stale_for())
    }
}

impl CaView {
    /// A backoff without a time began when we first read of it. One that was there before our first
    /// read is put down to the group's last failure, if it can be.
    pub fn update(
        &mut self,
        mut status: CaStatus,
        groups: &Groups,
        flags: &AutoscalerFlags,
        now: Timestamp,
    ) {
        let age = StatusAge { written_at: status.written_at.unwrap_or(now), read_at: now };
        // Two reads can overtake each other.
        let is_older = |held: StatusAge| age.written_at < held.written_at && held.written_at <= now;
        if status.groups.is_empty() {
            self.age = None;
            return;
        } else if self.age.is_some_and(is_older) {
            return;
        }
        self.age = (status.is_current(flags, now) != Some(false)).then_some(age);
        let longest = flags.node_group_backoff.max;
        for (id, group) in &mut status.groups {
            let Some(backoff) = &mut group.backoff else {
                self.inherited.remove(id);
                continue;
            };
            let began = if let Some(earlier) = self.groups.get(id) {
                earlier.backoff.as_ref().and_then(|earlier| earlier.at)
            } else {
                self.inherited.extend(backoff.at.is_none().then(|| id.clone()));
                let failure = groups.get(id).and_then(|tracked| tracked.last_failure.as_ref());
                failure.map(|last| last.at).filter(|at| now.after(*at) < longest)
            };
            backoff.at = backoff.at.or(began).or(Some(now));
        }
        self.groups = status.groups;
    }

    pub fn is_running(&self) -> bool {
        self.age.is_some()
    }

    pub fn ids(&self) -> impl Iterator<Item = &GroupId> {
        self.groups.keys()
    }

    pub fn of(&self, id: &GroupId) -> Option<&CaGroupStatus> {
        self.groups.get(id)
    }

    pub fn cached_size(&self, id: &GroupId) -> Option<CachedSize> {
        let StatusAge { written_at, read_at } = self.age?;
        Some(CachedSize { size: self.of(id)?.size.desired, written_at, read_at })
    }

    /// The group's backoff in cluster-autoscaler, unless it has been weighed already.
    pub fn new_backoff(&self, tracked: &GroupState) -> Option<&CaBackoff> {
        let backoff = self.of(&tracked.group.id)?.backoff.as_ref();
        backoff.filter(|backoff| tracked.ca_backoff_at() != backoff.at)
    }

    /// Weighs the new backoff, and returns it as a failure if it is news.
    pub fn take_backoff(
        &self,
        tracked: &mut GroupState,
        AutoscalerInfo { provider, flags, .. }: &AutoscalerInfo,
    ) -> Option<LaunchFailure> {
        let CaBackoff { at, code, message } = self.new_backoff(tracked)?;
        let at = (*at)?;
        let previous = tracked.weigh_ca_backoff(at);
        let (diagnosis, lag) = match code.as_str() {
            "timeout" => {
                (Diagnosis::new(FailureClass::Timeout, ScopeKind::Group), flags.times_out_within())
            }
            _ => (classify::on(*provider, Some(code), message), flags.reports_within()),
        };
        // A new pod may read the status before the cloud's failures, which are the better witness.
        let is_inherited = self.inherited.contains(&tracked.group.id);
        let lag = if is_inherited { lag.max(flags.node_group_backoff.max) } else { lag };
        let first_hand = tracked.last_failure.as_ref().filter(|last| Some(last.at) != previous);
        let is_known = first_hand.is_some_and(|last| at.after(last.at) < lag);
        let message = sanitize(&format!("cluster-autoscaler reports {code}: {message}"));
        (!is_known).then_some(LaunchFailure { at, message, diagnosis, lingers: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::fixtures::{NO_CAPACITY, Scene, spot};

    #[test]
    fn the_autoscalers_text_is_read_by_the_rules_of_its_own_cloud() {
        let class_on = |provider| {
            let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.03)]);
            scene.state().autoscaler.provider = provider;
            complain(&mut scene, "ResourcePoolExhausted")
        };
        assert_eq!(class_on(crate::model::Provider::Gcp), Some(FailureClass::Capacity));
        assert_eq!(class_on(crate::model::Provider::Aws), Some(FailureClass::Unknown));
    }

    fn complain(scene: &mut Scene, code: &str) -> Option<FailureClass> {
        report(scene, Some(scene.now), code)
    }

    fn report(scene: &mut Scene, at: Option<Timestamp>, code: &str) -> Option<FailureClass> {
        let backoff = Some(CaBackoff { at, code: code.into(), message: String::new() });
        scene.ca_status("spot", backoff);
        scene.engine.take_events();
        for _ in 0..2 {
            scene.engine.failures_read(&"spot".into(), Some(Vec::new()), scene.now);
        }
        let counted = scene.engine.take_events().len();
        assert!(counted <= 1);
        let last = &scene.state().groups[&"spot".into()].last_failure;
        last.as_ref().map(|last| last.diagnosis.class).filter(|_| counted == 1)
    }

    #[test]
    fn each_backoff_counts_once_where_the_cloud_is_silent() {
        let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.03)]);
        assert_eq!(
            complain(&mut scene, "ZONE_RESOURCE_POOL_EXHAUSTED"),
            Some(FailureClass::Capacity)
        );
        assert_eq!(scene.verdict("spot"), "backed-off");
        assert_eq!(complain(scene.restart().wait(900), "timeout"), Some(FailureClass::Timeout));
    }

    #[test]
    fn a_backoff_without_a_time_counts_once_also_across_a_restart() {
        let undated = |scene: &mut Scene| report(scene, None, "timeout");
        let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.03)]);
        assert_eq!(undated(&mut scene), Some(FailureClass::Timeout));
        assert_eq!(undated(scene.wait(600)), None);
        assert_eq!(undated(scene.restart().wait(600)), None);
        scene.ca_status("spot", None);
        assert_eq!(undated(scene.wait(3600)), Some(FailureClass::Timeout));
    }

    /// With fast delete, the failed machine and Azure's reason can be gone before we read them.
    #[test]
    fn a_machine_that_the_autoscaler_has_already_deleted_still_ends_its_attempt() {
        let groups = [spot("spot", "m5.large", "a", 0.03), spot("next", "c5.large", "a", 0.04)];
        let mut scene = Scene::new(groups);
        scene.state().autoscaler.provider = crate::model::Provider::Azure;
        assert_eq!(scene.ask(), ["spot"]);
        scene.resize("spot", 2).wait(20).resize("spot", 0);
        assert_eq!(complain(&mut scene, "provisioning-state-failed"), Some(FailureClass::Capacity));
        assert_eq!(scene.wait(1).ask(), ["next"]);
    }

    #[test]
    fn what_the_cloud_has_told_us_is_not_counted_again() {
        for (seconds, code) in [(60, "placeholder-cannot-be-fulfilled"), (900, "timeout")] {
            let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.03)]);
            assert_eq!(complain(scene.fail("spot", NO_CAPACITY).wait(seconds), code), None);
        }
    }
}
