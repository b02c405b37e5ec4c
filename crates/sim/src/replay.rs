//! Plays a scenario on virtual time, jumping from one moment at which anything can happen to the next.

use std::cmp::Reverse;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use spot_expander_core::model::timing::READ_LAG;
use spot_expander_core::model::{Pool, ScaleUpRequest, TimestampExt};
use spot_expander_core::settings::Settings;

use super::baseline;
use super::rebalancer::Rebalancer;
use super::scenario::{Change, Script};
use super::sidecar::Sidecar;
use super::{Autoscaler, Event, Group, Policy, Record, Scenario, Site, World};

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
    /// It is waiting for the reply to this.
    request: Option<ScaleUpRequest>,
    sidecar: Option<Sidecar>,
    rebalancer: Option<Rebalancer>,
    /// Those in progress, with the room that each leaves.
    outages: Vec<(&'a Pool, u32)>,
    random: Rng,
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
        let mut world = World::new(groups.collect(), scenario.delays);
        world.lingers = scenario.lingers;
        world.groups.iter_mut().for_each(|group| group.bill_by(settings));
        let flags = policy.flags(scenario.release);
        let mut autoscaler = Autoscaler::new(scenario.release, flags, seed, START);
        autoscaler.balances = scenario.balances;
        let settings = policy.settings(settings);
        let plans = settings.as_ref().is_some_and(Settings::plans_nodes);
        let rebalancer = plans.then(|| Rebalancer::new(GRACE_PERIOD));
        // It has been running, so it trusts its reads from the first moment.
        let start =
            |settings| Sidecar::start(settings, autoscaler.info(), &world, START.minus(READ_LAG));
        let sidecar = settings.map(start);
        Self {
            scenario,
            site,
            policy,
            world,
            autoscaler,
            request: None,
            sidecar,
            rebalancer,
            outages: Vec::new(),
            random: Rng::with_seed(seed),
            record: Record::new(site.duration, site.groups.len()),
        }
    }

    fn play(mut self, script: Script<'a>, progress: &mut dyn FnMut(Duration)) -> Record {
        let mut script = script.into_iter().map(|(at, change)| (START.plus(at), change)).peekable();
        let (mut now, end) = (START, START.plus(self.site.duration));
        // Where only the autoscaler's loop is due, the last plan still stands.
        let (mut next_plan, mut eventful) = (None, true);
        while now < end {
            // First, so that it sees each change one round late.
            if let Some(sidecar) = &mut self.sidecar {
                sidecar.poll(&self.world, now);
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
            self.scale_up(now);
            let stirred = self.take_events(now) && self.sidecar.is_some()
                || pods.is_some_and(|pods| pods != self.world.running());

            let due = [
                script.peek().map(|(at, _)| *at),
                self.world.next_change(),
                next_plan,
                stirred.then(|| now.plus(ROUND)),
            ];
            let changes = due.into_iter().flatten();
            let changes = changes.map(|at| if at > now { at } else { now.plus(ROUND) });
            let searching = self.sidecar.as_ref().and_then(|sidecar| sidecar.next_change(now));
            // A loop that has work is never put off, or it would be skipped as one that has none.
            let next_loop = self.autoscaler.next_loop(&self.world);
            let next = changes.chain(searching).chain([next_loop]).fold(end, Timestamp::min);
            eventful = stirred || due.into_iter().flatten().any(|at| at <= next);
            self.autoscaler.skip_to(next);
            self.record.pass(&self.world, now.after(START)..next.after(START));
            progress(next.after(now));
            now = next;
        }
        self.record.failovers.settle(&self.world, end);
        self.record
    }

    fn apply(&mut self, change: Change<'a>, now: Timestamp) {
        match change {
            Change::Pods { count, size, work, until } => {
                self.world.add_work(count, size, work, START.plus(until), now);
            }
            Change::OutageBegins(pool, room) => {
                self.outages.push((pool, room));
                if self.scenario.interrupts {
                    self.world.interrupt(pool, room, now);
                }
            }
            Change::OutageEnds(pool, room) => {
                self.outages
                    .extract_if(.., |outage| *outage == (pool, room))
                    .take(1)
                    .for_each(drop);
            }
            Change::Price(pool, price) => {
                let offerings = self.world.groups.iter_mut().flat_map(|group| &mut group.offerings);
                offerings
                    .filter(|offering| offering.pool == *pool)
                    .for_each(|offering| offering.price = price);
                if let Some(sidecar) = &mut self.sidecar {
                    let quotes = self.world.groups.iter().flat_map(Group::quotes);
                    sidecar.engine.prices_read(quotes.collect(), now);
                }
            }
        }
        // Of a pool's outages, the last one stands.
        self.outages.sort_by_key(|(_, room)| Reverse(*room));
        self.world.room = self.outages.iter().map(|&(pool, room)| (pool.clone(), room)).collect();
    }

    /// Takes cluster-autoscaler's loop as far as it can go.
    fn scale_up(&mut self, now: Timestamp) {
        if let Some(request) = self.autoscaler.scan(&mut self.world, now) {
            if let Some(sidecar) = &mut self.sidecar {
                sidecar.ask(request.clone(), now);
            }
            self.request = Some(request);
        }
        let reply = match &mut self.sidecar {
            Some(sidecar) => sidecar.work(&mut self.world, &self.autoscaler, now),
            None => (self.request.as_ref())
                .map(|request| baseline::reply(self.policy, request, self.site, &self.world)),
        };
        if let Some((mut reply, request)) =
            reply.and_then(|reply| Some((reply, self.request.take()?)))
        {
            // Chance chooses among the groups of a reply.
            self.random.shuffle(&mut reply);
            self.autoscaler.act(&mut self.world, &request, Some(&reply), now);
        }
    }

    /// Returns whether the cloud has anything new to show.
    fn take_events(&mut self, now: Timestamp) -> bool {
        let events = std::mem::take(&mut self.world.events);
        for (_, event) in &events {
            self.record.note(event, &self.world, now, now.after(START));
        }
        events.iter().any(|(_, event)| {
            !matches!(event, Event::Placed { .. } | Event::Abandoned { .. } | Event::Removed(_))
        })
    }
}
