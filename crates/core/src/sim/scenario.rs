//! What happens to a cluster, whatever the policy: outages and demand.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::{Delays, Group};
use crate::model::Release;

#[derive(Clone, Debug)]
pub struct Scenario {
    /// Each is a cluster of its own, with the whole demand.
    pub sites: Vec<Site>,
    pub demand: Demand,
    pub release: Release,
    pub delays: Delays,
    /// An outage takes the pool's running machines too.
    pub interrupts: bool,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub name: String,
    pub duration: Duration,
    pub groups: Vec<(Group, Outages)>,
}

#[derive(Clone, Debug, Default)]
pub struct Outages {
    pub fixed: Vec<Range<Duration>>,
    /// The mean time up, and the mean time down.
    pub random: Option<(Duration, Duration)>,
    /// Cluster-autoscaler can't see these failures.
    pub lingers: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub jobs: Option<Jobs>,
    /// From each of these times on, this many long-lived pods. In order of time.
    pub levels: Vec<(Duration, u32)>,
}

/// They arrive at random, and each pod runs for its job's time however long it had to wait.
#[derive(Clone, Copy, Debug)]
pub struct Jobs {
    pub every: Duration,
    pub most_pods: u32,
    pub run_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Of the group with this index.
    OutageBegins(usize),
    OutageEnds(usize),
    Pods {
        count: u32,
        work: Duration,
        until: Duration,
    },
}

impl Scenario {
    /// One site's changes, in order of time.
    pub(super) fn script(&self, site: &Site, random: &mut Rng) -> Vec<(Duration, Change)> {
        let mut script = self.demand.arrivals(site.duration, &mut random.fork());
        for (index, (_, outages)) in site.groups.iter().enumerate() {
            for outage in outages.within(site.duration, &mut random.fork()) {
                script.push((outage.start, Change::OutageBegins(index)));
                script.push((outage.end, Change::OutageEnds(index)));
            }
        }
        script.sort_by_key(|(at, _)| *at);
        script
    }
}

impl Outages {
    fn within(&self, duration: Duration, random: &mut Rng) -> Vec<Range<Duration>> {
        let (mut all, mut end) = (self.fixed.clone(), Duration::ZERO);
        while let Some((up, down)) = self.random.filter(|_| end < duration) {
            let start = end + about(up, random);
            end = start + about(down, random);
            all.push(start..end);
        }
        all
    }
}

impl Demand {
    fn arrivals(&self, duration: Duration, random: &mut Rng) -> Vec<(Duration, Change)> {
        let (mut all, mut at) = (Vec::new(), Duration::ZERO);
        while let Some(jobs) = self.jobs.filter(|_| at < duration) {
            at += about(jobs.every, random);
            let (count, work) = (random.u32(1..=jobs.most_pods), about(jobs.run_for, random));
            all.push((at, Change::Pods { count, work, until: Duration::MAX }));
        }
        // The newest pods are the first to go, as in a ReplicaSet.
        let mut running = Vec::new();
        for &(at, level) in self.levels.iter().chain([&(Duration::MAX, 0)]) {
            let gone = running.split_off(running.len().min(level as usize));
            all.extend(
                gone.into_iter().map(|began| {
                    (began, Change::Pods { count: 1, work: Duration::MAX, until: at })
                }),
            );
            running.resize(level as usize, at);
        }
        all
    }
}

/// Exponentially distributed, in whole seconds and never none.
fn about(mean: Duration, random: &mut Rng) -> Duration {
    Duration::from_secs((-(1.0 - random.f64()).ln() * mean.as_secs_f64()).ceil().max(1.0) as u64)
}
