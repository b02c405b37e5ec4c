//! The production [`Engine`], fed from a [`World`] on the schedule that the server keeps.

use jiff::Timestamp;

use super::{Actor, Group, World};
use crate::engine::Engine;
use crate::handover::{Action, Input, Raise, WriteKind};
use crate::model::{AutoscalerInfo, GroupId, Launched, Release, ScaleUpRequest, TimestampExt};
use crate::settings::Settings;
use crate::state::State;

pub struct Sidecar {
    pub engine: Engine,
    next_discovery: Timestamp,
}

impl Sidecar {
    /// All that can be read of such a cluster-autoscaler, at its defaults.
    pub fn beside(release: Release) -> AutoscalerInfo {
        AutoscalerInfo { release: Some(release), maxima: Some([].into()), ..Default::default() }
    }

    pub fn start(
        state: State,
        settings: Settings,
        autoscaler: AutoscalerInfo,
        world: &World,
        now: Timestamp,
    ) -> Self {
        let mut engine = Engine::new(state, settings);
        engine.assume_autoscaler(autoscaler);
        engine.prices_read(world.groups.iter().flat_map(Group::quotes).collect(), now);
        let mut sidecar = Self { engine, next_discovery: now };
        sidecar.discover(world, now);
        sidecar.read_failures(world, world.groups.iter().map(|group| group.id.clone()), now);
        sidecar
    }

    pub fn answer(&mut self, request: &ScaleUpRequest, now: Timestamp) -> Vec<GroupId> {
        let decision = self.engine.answer(request.clone(), now);
        decision.reply().map(|option| option.group.clone()).collect()
    }

    pub fn poll(&mut self, world: &World, now: Timestamp) {
        self.engine.nodes_listed(Some(world.ready()));
        if now >= self.next_discovery {
            self.discover(world, now);
        } else {
            self.read(world, &self.engine.watched(now), now);
        }
        let due = self.engine.failures_due(now);
        self.read_failures(world, due, now);
        self.engine.review(now);
    }

    /// Every step of a hand-over at once, if one is due.
    pub fn hand_over(&mut self, world: &mut World, now: Timestamp) {
        let mut input = Input::Tick;
        while let Some(action) = self.engine.step_handover(input, now) {
            input = self.perform(action, world, now);
        }
    }

    pub fn perform(&mut self, action: Action, world: &mut World, now: Timestamp) -> Input {
        match action {
            Action::Read(groups) => {
                self.read(world, &groups, now);
                Input::Read(Some(world.pending_keys().collect()))
            }
            Action::Save => Input::Saved(Ok(())),
            Action::Raise(Raise { group, from, to, kind: WriteKind::Launch { .. }, .. }) => {
                Input::Written(Ok(world.launch_directly(&group, to - from, now)))
            }
            Action::Raise(raise) => {
                world.resize(&raise.group, raise.to, Actor::Sidecar, now);
                Input::Written(Ok(Launched::default()))
            }
        }
    }

    fn discover(&mut self, world: &World, now: Timestamp) {
        self.next_discovery = now.plus(self.engine.settings().polling.groups);
        self.read(world, world.groups.iter().map(|group| &group.id), now);
    }

    fn read<'a>(
        &mut self,
        world: &World,
        ids: impl IntoIterator<Item = &'a GroupId>,
        now: Timestamp,
    ) {
        let groups = ids.into_iter().filter_map(|id| world.group(id)).map(Group::describe);
        self.engine.groups_read(groups.collect(), now, now);
    }

    fn read_failures(
        &mut self,
        world: &World,
        ids: impl IntoIterator<Item = GroupId>,
        now: Timestamp,
    ) {
        for id in ids {
            self.engine.failures_read(
                &id,
                world.group(&id).map(|group| group.failures.clone()),
                now,
            );
        }
    }
}
