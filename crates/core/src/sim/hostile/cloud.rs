//! The world as our calls meet it: reads are late or lost, and a write's answer can go missing.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use super::plot::Plot;
use crate::handover::{Raise, WriteKind};
use crate::model::{CallOutcome, GroupId, LaunchFailure, Launched, NodeGroup, TimestampExt};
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
    plot: &'a Plot,
    random: Rng,
    start: Timestamp,
    /// Each group as it was from each moment on.
    history: BTreeMap<GroupId, Vec<(Timestamp, NodeGroup)>>,
    tokens: BTreeMap<String, Launched>,
    /// When the cloud will trim a group to its size.
    trims: Vec<(Timestamp, GroupId)>,
}

impl<'a> Cloud<'a> {
    pub fn new(plot: &'a Plot, world: World, start: Timestamp) -> Self {
        let (history, tokens, trims) = Default::default();
        let mut cloud =
            Self { world, plot, random: Rng::with_seed(plot.seed), start, history, tokens, trims };
        cloud.record(Timestamp::MIN);
        cloud
    }

    pub fn advance(&mut self, now: Timestamp) {
        for (_, id) in self.trims.extract_if(.., |(at, _)| *at <= now) {
            if let Some(group) = self.world.group(&id).filter(|group| group.live() > group.desired)
            {
                self.world.resize(&id, group.desired, Actor::Sidecar, now);
            }
        }
        self.world.advance(now);
        self.record(now);
    }

    pub fn record(&mut self, now: Timestamp) {
        for group in &self.world.groups {
            let history = self.history.entry(group.id.clone()).or_default();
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
        ids: impl IntoIterator<Item = GroupId>,
        now: Timestamp,
    ) -> Option<Vec<NodeGroup>> {
        let then = self.answers_as_of(now)?;
        let as_it_was =
            |id| self.history[&id].iter().rfind(|(at, _)| *at <= then).unwrap().1.clone();
        Some(ids.into_iter().map(as_it_was).collect())
    }

    pub fn failures(&mut self, id: &GroupId, now: Timestamp) -> Option<Vec<LaunchFailure>> {
        let then = self.answers_as_of(now)?;
        Some(
            self.world
                .group(id)?
                .failures
                .iter()
                .filter(|failure| failure.at <= then)
                .cloned()
                .collect(),
        )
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
        let before = self.world.group(id).unwrap().desired;
        let launched = self.world.launch_directly(id, nodes, now);
        let group = self.world.groups.iter_mut().find(|group| group.id == *id).unwrap();
        if self.random.bool() {
            group.failures.extend(launched.failures.clone());
        }
        match self.plot.direct {
            _ if launched.instances.is_empty() => {}
            Some(Reading::Requested) => self.world.resize(id, before + nodes, Actor::Sidecar, now),
            Some(Reading::Unchanged) => {
                group.desired = before;
                self.trims.retain(|(_, trimmed)| trimmed != id);
                self.trims.push((now.plus(Duration::from_mins(1)), id.clone()));
            }
            _ => {}
        }
        launched
    }

    fn answers_as_of(&mut self, now: Timestamp) -> Option<Timestamp> {
        let second = now.after(self.start).as_secs();
        let throttled = self.plot.throttled_at.is_some_and(|at| (at..at + 8).contains(&second));
        let lag = Duration::from_millis(self.random.u64(..=self.plot.max_lag * 1000));
        (!throttled && !self.faults()).then(|| now.minus(lag))
    }
}
