//! Cluster-autoscaler on AWS, as far as an expander can tell: it loops, acts on a cache, writes
//! absolute sizes, and learns of a failed launch only when that cache is refreshed.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Actor, World};
use crate::{
    model::{Candidate, GroupId, Moment, Offer, PendingPod, Release},
    policy::Timing,
};

/// Every simulated pod asks for this much.
const POD_WORK: u32 = 1500;

#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub release: Release,
    pub scan: Duration,
    pub refresh: Duration,
    pub provision: Duration,
    pub backoff: Timing,
}

impl Default for Habits {
    fn default() -> Self {
        Self {
            release: Release(36),
            scan: Duration::from_secs(10),
            refresh: Duration::from_mins(1),
            provision: Duration::from_mins(15),
            backoff: Timing { initial: Duration::from_mins(5), max: Duration::from_mins(30) },
        }
    }
}

#[derive(Debug)]
pub struct Autoscaler {
    habits: Habits,
    next_scan: Timestamp,
    next_refresh: Timestamp,
    groups: BTreeMap<GroupId, View>,
    random: fastrand::Rng,
}

/// What it believes of one group.
#[derive(Debug, Default)]
struct View {
    desired: u32,
    wrote_at: Option<Timestamp>,
    /// When its own scale-up began, until that ends.
    requested_at: Option<Timestamp>,
    /// When it will put the size back, having seen the group short.
    gives_up_at: Option<Timestamp>,
    backoffs: u32,
    backoff_until: Option<Timestamp>,
}

impl Autoscaler {
    pub fn new(habits: Habits, seed: u64, start: Timestamp) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { habits, next_scan: start, next_refresh: start, groups: BTreeMap::new(), random }
    }

    /// Runs a loop if one is due, and returns what it would ask the expander.
    pub fn scan(&mut self, world: &mut World, now: Timestamp) -> Option<Offer> {
        if now < self.next_scan {
            return None;
        }
        self.next_scan = now.plus(self.habits.scan);
        if now >= self.next_refresh {
            self.refresh(world, now);
        }
        if self.give_up(world, now) {
            self.next_refresh = now;
            // Up to 1.30 that ends the loop. Later releases go on, with the cache that they have.
            if self.habits.release.0 <= 30 {
                return None;
            }
        }
        self.offer(world, now)
    }

    /// Scales up the first group of the reply. `None` is an expander that failed.
    pub fn act(
        &mut self,
        world: &mut World,
        offer: &Offer,
        reply: Option<&[GroupId]>,
        now: Timestamp,
    ) {
        let chosen = match reply {
            Some([]) if self.habits.release.honours_holds() => None,
            Some([first, ..]) => offer.candidate(first),
            Some([]) | None => self.random.choice(&offer.candidates),
        };
        let Some(chosen) = chosen else { return };
        let view = self.groups.entry(chosen.group.clone()).or_default();
        view.desired += chosen.nodes;
        (view.wrote_at, view.requested_at) = (Some(now), Some(now));
        view.gives_up_at = Some(now.plus(self.habits.provision));
        world.resize(&chosen.group, view.desired, Actor::Autoscaler, now);
    }

    fn refresh(&mut self, world: &World, now: Timestamp) {
        self.next_refresh = now.plus(self.habits.refresh);
        for group in &world.groups {
            let view = self.groups.entry(group.id.clone()).or_default();
            view.desired = group.desired;
            if group.desired <= group.live() {
                view.gives_up_at = None;
                continue;
            }
            let failed =
                group.failures.iter().any(|one| !one.lingers && Some(one.at) >= view.wrote_at);
            // It lists the machines of a group that it isn't scaling only every two minutes.
            let delay = match (failed, view.requested_at) {
                (true, Some(_)) => Duration::ZERO,
                (true, None) => (self.habits.refresh * 2).mul_f64(self.random.f64()),
                (false, _) => self.habits.provision,
            };
            view.gives_up_at = view.gives_up_at.into_iter().chain([now.plus(delay)]).min();
        }
    }

    /// Puts failed groups back to their live size, and returns whether there were any.
    fn give_up(&mut self, world: &mut World, now: Timestamp) -> bool {
        let mut any = false;
        for (id, view) in &mut self.groups {
            let Some((live, ready)) = world.group(id).map(|group| (group.live(), group.ready()))
            else {
                continue;
            };
            if ready >= view.desired {
                (view.requested_at, view.gives_up_at) = (None, None);
            }
            if view.gives_up_at.take_if(|at| *at <= now).is_some() {
                if view.requested_at.take().is_some() {
                    view.backoffs += 1;
                    view.backoff_until = Some(now.plus(self.habits.backoff.delay(view.backoffs)));
                }
                (view.desired, view.wrote_at) = (live, Some(now));
                world.resize(id, live, Actor::Autoscaler, now);
                any = true;
            }
        }
        any
    }

    fn offer(&mut self, world: &World, now: Timestamp) -> Option<Offer> {
        let views =
            || world.groups.iter().filter_map(|group| Some((group, self.groups.get(&group.id)?)));
        let counted = views().filter(|(_, view)| {
            self.habits.release.counts_others_nodes() || view.requested_at.is_some()
        });
        let upcoming = counted
            .map(|(group, view)| view.desired.saturating_sub(group.ready()) * group.pods_per_node);
        let unhelped = world.pending.len().saturating_sub(upcoming.sum::<u32>() as usize) as u32;
        let open = views().filter(|(_, view)| view.backoff_until.is_none_or(|until| until <= now));
        let candidates = open.filter_map(|(group, view)| {
            let nodes =
                unhelped.div_ceil(group.pods_per_node).min(group.max.saturating_sub(view.desired));
            let pods = (0..unhelped.min(nodes * group.pods_per_node)).collect();
            (nodes > 0).then(|| Candidate { pods, ..Candidate::new(group.id.clone(), nodes) })
        });
        let candidates: Vec<_> = candidates.collect();
        if candidates.is_empty() {
            return None;
        }
        // Which pods it imagines on the upcoming nodes differs from loop to loop.
        let mut pending = world.pending.clone();
        self.random.shuffle(&mut pending);
        let pods =
            pending.into_iter().take(unhelped as usize).map(|key| PendingPod::new(key, POD_WORK));
        Some(Offer { pods: pods.collect(), candidates })
    }
}
