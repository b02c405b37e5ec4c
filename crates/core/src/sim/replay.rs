//! Plays a scenario on virtual time, jumping from one moment at which anything can happen to the next.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use super::rebalancer::Rebalancer;
use super::scenario::Change;
use super::sidecar::Sidecar;
use super::{Autoscaler, Event, Policy, Record, Scenario, Site, World};
use crate::model::{AutoscalerFlags, CapacityType, GroupId, ScaleUpRequest, TimestampExt};
use crate::settings::Settings;
use crate::state::{READ_LAG, State};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// How soon the sidecar's next read shows a change.
const ROUND: Duration = Duration::from_secs(1);
/// Kubernetes' default.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// One record per site. `progress` is told of virtual time as it passes.
pub fn replay(
    scenario: &Scenario,
    policy: Policy,
    settings: &Settings,
    seed: u64,
    progress: &mut dyn FnMut(Duration),
) -> Vec<Record> {
    let mut random = Rng::with_seed(seed);
    let play = |site| {
        let script = scenario.script(site, &mut random);
        Run::new(scenario, site, policy, settings, random.u64(..)).play(script, progress)
    };
    scenario.sites.iter().map(play).collect()
}

struct Run<'a> {
    scenario: &'a Scenario,
    site: &'a Site,
    policy: Policy,
    world: World,
    autoscaler: Autoscaler,
    sidecar: Option<Sidecar>,
    rebalancer: Option<Rebalancer>,
    /// By group, how many outages are in progress.
    outages: Vec<u32>,
    record: Record,
}

impl<'a> Run<'a> {
    fn new(
        scenario: &'a Scenario,
        site: &'a Site,
        policy: Policy,
        settings: &Settings,
        seed: u64,
    ) -> Self {
        let groups = site.groups.iter().map(|(group, _)| group.clone());
        let world = World::new(groups.collect(), scenario.delays);
        let mut flags = AutoscalerFlags::default();
        if policy == Policy::PriorityTuned {
            flags.node_group_backoff.initial = flags.node_group_backoff.max;
        }
        let settings = policy.settings(settings);
        let plans = settings.as_ref().is_some_and(Settings::plans_nodes);
        let rebalancer = plans.then(|| Rebalancer::new(GRACE_PERIOD));
        let sidecar = settings.map(|settings| {
            // It has been running, so it trusts its reads from the first moment.
            Sidecar::start(
                State::default(),
                settings,
                scenario.release,
                &world,
                START.minus(READ_LAG),
            )
        });
        Self {
            scenario,
            site,
            policy,
            world,
            autoscaler: Autoscaler::new(scenario.release, flags, seed, START),
            sidecar,
            rebalancer,
            outages: vec![0; site.groups.len()],
            record: Record::new(site.duration, site.groups.len()),
        }
    }

    fn play(
        mut self,
        script: Vec<(Duration, Change)>,
        progress: &mut dyn FnMut(Duration),
    ) -> Record {
        let mut script = script.into_iter().map(|(at, change)| (START.plus(at), change)).peekable();
        let (mut now, end) = (START, START.plus(self.site.duration));
        // Where only the autoscaler's loop is due, the last plan still stands.
        let (mut next_plan, mut eventful) = (None, true);
        while now < end {
            // First, so that it sees each change one round late.
            if let Some(sidecar) = &mut self.sidecar {
                sidecar.poll(&self.world, now);
                sidecar.hand_over(&mut self.world, now);
                sidecar.engine.take_events();
                if let Some(rebalancer) = self.rebalancer.as_mut().filter(|_| eventful) {
                    next_plan = rebalancer.round(&sidecar.engine, &mut self.world, now);
                }
            }
            let pods = self.rebalancer.is_some().then(|| self.world.running());
            while let Some((_, change)) = script.next_if(|(at, _)| *at <= now) {
                self.apply(change, now);
            }
            self.world.advance(now);
            if let Some(request) = self.autoscaler.scan(&mut self.world, now) {
                let reply = self.choose(&request, now);
                self.autoscaler.act(&mut self.world, &request, reply.as_deref(), now);
            }
            let stirred = self.take_events(now) && self.sidecar.is_some()
                || pods.is_some_and(|pods| pods != self.world.running());

            let due = [
                script.peek().map(|(at, _)| *at),
                self.world.next_change(),
                next_plan,
                stirred.then(|| now.plus(ROUND)),
            ];
            let next = due
                .into_iter()
                .flatten()
                .fold(self.autoscaler.next_loop(&self.world), Timestamp::min);
            let next = next.max(now.plus(ROUND)).min(end);
            eventful = due.into_iter().flatten().any(|at| at <= next);
            self.autoscaler.skip_to(next);
            self.record.pass(&self.world, now.after(START)..next.after(START));
            progress(next.after(now));
            now = next;
        }
        self.record.failovers.settle(end);
        self.record
    }

    fn apply(&mut self, change: Change, now: Timestamp) {
        match change {
            Change::Pods { count, work, until } => {
                self.world.add_work(count, work, START.plus(until), now);
            }
            Change::OutageBegins(index) => {
                self.outages[index] += 1;
                if self.scenario.interrupts {
                    self.world.interrupt(&self.site.groups[index].0.pool, now);
                }
            }
            Change::OutageEnds(index) => self.outages[index] -= 1,
        }
        let dry = self.site.groups.iter().zip(&self.outages).filter(|(_, count)| **count > 0);
        self.world.dry =
            dry.map(|((group, outages), _)| (group.pool.clone(), outages.lingers)).collect();
    }

    /// `None` leaves it to chance.
    fn choose(&mut self, request: &ScaleUpRequest, now: Timestamp) -> Option<Vec<GroupId>> {
        if let Some(sidecar) = &mut self.sidecar {
            return Some(sidecar.answer(request, now));
        }
        let offered =
            self.world.groups.iter().filter(|group| request.candidate(&group.id).is_some());
        let ordered = offered.map(|group| {
            let last_resort = match self.policy {
                Policy::Oracle => self.world.dry.contains_key(&group.pool),
                _ => group.pool.market == CapacityType::OnDemand,
            };
            ((last_resort, group.price / f64::from(group.pods_per_node)), &group.id)
        });
        let (_, best) = ordered.reduce(|best, next| if next.0 < best.0 { next } else { best })?;
        (self.policy != Policy::Random).then(|| vec![best.clone()])
    }

    /// Returns whether the cloud has anything new to show.
    fn take_events(&mut self, now: Timestamp) -> bool {
        let events = std::mem::take(&mut self.world.events);
        for (_, event) in &events {
            self.record.failovers.note(event, now);
            self.record.note(event, &self.world, now.after(START));
        }
        if self.world.pending.is_empty() {
            self.record.failovers.settle(now);
        }
        events.iter().any(|(_, event)| !matches!(event, Event::Placed(_) | Event::Removed(_)))
    }
}
