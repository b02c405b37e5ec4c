//! The world as our calls meet it: reads are late or lost, and a write's answer can go missing.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use super::START;
use super::plot::Plot;
use crate::handover::{Raise, WriteKind};
use crate::model::{
    CallOutcome, CapacityType, GroupId, LaunchFailure, Launched, NodeGroup, TimestampExt,
};
use crate::sim::{Actor, World};

/// What a direct launch adds to the desired size, which AWS does not document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Launched,
    Requested,
    Unchanged,
}

pub struct Cloud<'a> {
    pub world: World,
    /// Machines that were terminated because we launched them beyond their group's size.
    pub trimmed: u32,
    plot: &'a Plot,
    random: Rng,
    /// Each group as it was from each moment on.
    history: Vec<Vec<(Timestamp, NodeGroup)>>,
    tokens: BTreeMap<String, Launched>,
    /// When the cloud will trim a group to its size, for a launch of ours.
    trims: Vec<(Timestamp, usize)>,
    /// When it will terminate the machines that the surplus ones replace.
    replaces: Option<(Timestamp, usize)>,
}

impl<'a> Cloud<'a> {
    pub fn new(plot: &'a Plot) -> Self {
        let (mut world, earlier) = (plot.world(), START.minus(Duration::from_hours(1)));
        let is_on_demand =
            |index: &usize| world.groups[*index].pool().market == CapacityType::OnDemand;
        let on_demand = (0..world.groups.len()).find(is_on_demand).unwrap();
        let dry = 0..plot.dry as usize;
        for (index, nodes) in
            dry.clone().map(|index| (index, plot.busy_spot)).chain([(on_demand, plot.busy)])
        {
            world.groups[index].desired = nodes;
            world.launch_up_to(index, nodes, earlier, earlier);
            world.add_pods(nodes * 2, earlier);
        }
        world.advance(START);
        world.launch_up_to(on_demand, plot.busy + plot.surplus, START, START);
        world.groups[on_demand].duds = plot.duds;
        for group in &world.groups[dry] {
            world.room.insert(group.pool().clone(), plot.busy_spot + plot.room);
        }
        world.lingers = plot.lingers;
        world.events.clear();
        world.launched = 0;
        let mut cloud = Self {
            history: vec![Vec::new(); world.groups.len()],
            world,
            trimmed: 0,
            plot,
            random: Rng::with_seed(plot.seed),
            tokens: BTreeMap::new(),
            trims: Vec::new(),
            replaces: (plot.surplus > 0).then(|| (START.plus(plot.delays.boot * 2), on_demand)),
        };
        cloud.record(Timestamp::MIN);
        cloud
    }

    pub fn advance(&mut self, now: Timestamp) {
        if let Some((_, index)) = self.replaces.take_if(|(at, _)| *at <= now) {
            self.world.trim(index, self.plot.surplus, now);
        }
        for (_, index) in self.trims.extract_if(.., |(at, _)| *at <= now) {
            let surplus =
                self.replaces.filter(|(_, of)| *of == index).map_or(0, |_| self.plot.surplus);
            let group = &self.world.groups[index];
            let beyond = group.live().saturating_sub(group.desired + surplus);
            self.trimmed += self.world.trim(index, beyond, now).len() as u32;
        }
        self.world.advance(now);
        self.record(now);
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn next_change(&self) -> Timestamp {
        let trims = self.trims.iter().chain(&self.replaces).map(|(at, _)| *at);
        trims.chain(self.world.next_change()).min().unwrap_or(Timestamp::MAX)
    }

    pub fn reclaim(&mut self, now: Timestamp) {
        let pool = self.world.groups[0].pool().clone();
        self.world.interrupt(&pool, 0, now);
        self.world.room.entry(pool).and_modify(|room| *room = self.plot.room);
    }

    pub fn record(&mut self, now: Timestamp) {
        for (group, history) in self.world.groups.iter().zip(&mut self.history) {
            let same = |(_, last): &(_, NodeGroup)| {
                (last.size.desired, last.size.live) == (group.desired, group.live())
            };
            if !history.last().is_some_and(same) {
                history.push((now, group.describe()));
            }
        }
    }

    pub fn groups(
        &mut self,
        wanted: impl Fn(&GroupId) -> bool,
        now: Timestamp,
    ) -> Option<Vec<NodeGroup>> {
        let then = self.answers_as_of(now)?;
        let as_it_was =
            self.history.iter().filter_map(|history| history.iter().rfind(|(at, _)| *at <= then));
        Some(as_it_was.map(|(_, group)| group).filter(|group| wanted(&group.id)).cloned().collect())
    }

    pub fn failures(&mut self, id: &GroupId, now: Timestamp) -> Option<Vec<LaunchFailure>> {
        let then = self.answers_as_of(now)?;
        let failures = self.world.group(id)?.failures.iter();
        Some(failures.filter(|failure| failure.at <= then).cloned().collect())
    }

    pub fn raise(&mut self, raise: &Raise, now: Timestamp) -> Result<Launched, CallOutcome> {
        if self.faults() {
            let unsent = [CallOutcome::Throttled, CallOutcome::Conflict, CallOutcome::Failed];
            return Err(self.random.choice(unsent).unwrap());
        }
        let launched = if let WriteKind::Launch { token, .. } = &raise.kind {
            let launched = self.tokens.remove(token).unwrap_or_else(|| self.launch(raise, now));
            self.tokens.entry(token.clone()).or_insert(launched).clone()
        } else {
            self.world.resize(&raise.group, raise.to, Actor::Sidecar, now);
            Launched::default()
        };
        self.record(now);
        if self.faults() { Err(CallOutcome::Failed) } else { Ok(launched) }
    }

    pub fn faults(&mut self) -> bool {
        self.random.f64() < self.plot.fault_rate
    }

    fn launch(&mut self, raise: &Raise, now: Timestamp) -> Launched {
        let (id, nodes) = (&raise.group, raise.to - raise.from);
        let index = self.world.groups.iter().position(|group| group.id == *id).unwrap();
        let before = self.world.groups[index].desired;
        let launched = self.world.launch_directly(id, nodes, now);
        let group = &mut self.world.groups[index];
        if self.random.bool() {
            group.failures.extend(launched.failures.clone());
        }
        match self.plot.direct {
            _ if launched.instances.is_empty() => {}
            Some(Reading::Requested) => self.world.resize(id, before + nodes, Actor::Sidecar, now),
            Some(Reading::Unchanged) => {
                group.desired = before;
                self.trims.retain(|(_, trimmed)| *trimmed != index);
                self.trims.push((now.plus(Duration::from_mins(1)), index));
            }
            _ => {}
        }
        launched
    }

    fn answers_as_of(&mut self, now: Timestamp) -> Option<Timestamp> {
        let second = now.after(START).as_secs();
        let throttled = self.plot.throttled_at.is_some_and(|at| (at..at + 8).contains(&second));
        let lag = Duration::from_millis(self.random.u64(..=self.plot.max_lag * 1000));
        (!throttled && !self.faults()).then(|| now.minus(lag))
    }
}
