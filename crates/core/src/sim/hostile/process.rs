//! One process of ours.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::START;
use super::cloud::Cloud;
use super::plot::{Balancing, Plot};
use crate::engine::Engine;
use crate::handover::{Action, Input, SharedHolds, Unsaved};
use crate::model::{
    AutoscalerFlags, AutoscalerInfo, GroupId, InstanceId, Node, Taint, TimestampExt,
};
use crate::settings::Settings;
use crate::sim::{Group, World};
use crate::state::State;

const READY_AFTER: Duration = Duration::from_mins(1);

enum Step {
    Feed(Input),
    Perform(Action),
    /// A write has been made, and its answer comes then.
    Await(Timestamp, Input),
}

pub struct Process {
    pub engine: Engine,
    /// As of the last step that had it saved.
    pub disk: Option<State>,
    pub up_from: Timestamp,
    step: Step,
    discovers_at: Timestamp,
    /// The Nodes that its watch has shown, and whether each has started.
    nodes: Option<BTreeMap<InstanceId, bool>>,
}

pub fn flags(plot: &Plot) -> AutoscalerFlags {
    AutoscalerFlags { scan_interval: Duration::from_secs(plot.scan_interval), ..Default::default() }
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

impl Process {
    pub fn start(plot: &Plot, disk: Option<&State>, world: &World, up_from: Timestamp) -> Self {
        let mut settings = Settings::default();
        settings.handover.enabled = true;
        let mut engine = Engine::new(disk.map(through_json).unwrap_or_default(), settings);
        engine.assume_autoscaler(AutoscalerInfo {
            release: Some(plot.release),
            maxima: Some([].into()),
            flags: flags(plot),
            balancing: (plot.balancing != Balancing::Off).then(Default::default),
            ..Default::default()
        });
        engine.prices_read(world.groups.iter().flat_map(Group::quotes).collect(), START);
        let step = Step::Feed(Input::Tick);
        Self { engine, disk: disk.cloned(), up_from, step, discovers_at: up_from, nodes: None }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.step, Step::Feed(Input::Tick))
    }

    /// As the controllers do in one round.
    pub fn poll(&mut self, cloud: &mut Cloud<'_>, now: Timestamp) {
        self.watch_nodes(&cloud.world, now);
        let discovers = now >= self.discovers_at || self.engine.state().groups.is_empty();
        if discovers {
            self.discovers_at = now.plus(self.engine.settings().polling.groups);
        }
        let watched = self.engine.watched(now);
        self.read(|id| discovers || watched.contains(id), cloud, now);
        for id in self.engine.failures_due(now) {
            self.engine.failures_read(&id, cloud.failures(&id, now), now);
        }
        self.engine.review(now);
    }

    pub fn save(&mut self) {
        self.disk = Some(self.engine.state().clone());
    }

    pub fn share(&mut self, stored: &mut SharedHolds, now: Timestamp) -> bool {
        let Some(next) = self.engine.share_holds(stored.clone(), now) else { return false };
        if next != *stored {
            *stored = through_json(&next);
        }
        true
    }

    pub fn hand_over(
        &mut self,
        plot: &Plot,
        cloud: &mut Cloud<'_>,
        holds: &mut SharedHolds,
        now: Timestamp,
    ) {
        let answered = matches!(self.step, Step::Await(until, _) if until <= now);
        self.take_step(plot, cloud, holds, now);
        if answered && !plot.slow_steps {
            self.take_step(plot, cloud, holds, now);
        }
        while !plot.slow_steps && !self.is_idle() && !matches!(self.step, Step::Await(..)) {
            self.take_step(plot, cloud, holds, now);
        }
    }

    fn take_step(
        &mut self,
        plot: &Plot,
        cloud: &mut Cloud<'_>,
        holds: &mut SharedHolds,
        now: Timestamp,
    ) {
        let input = match std::mem::replace(&mut self.step, Step::Feed(Input::Tick)) {
            Step::Await(until, input) if now < until => {
                return self.step = Step::Await(until, input);
            }
            Step::Await(_, input) | Step::Feed(input) => input,
            Step::Perform(Action::Save) => {
                self.save();
                let shared = !cloud.faults() && self.share(holds, now);
                return self.step =
                    Step::Feed(Input::Saved(shared.then_some(()).ok_or(Unsaved::Holds)));
            }
            Step::Perform(Action::Read(groups))
                if self.read(|id| groups.contains(id), cloud, now) =>
            {
                Input::Read(Some(cloud.world.pending_keys().collect()))
            }
            Step::Perform(_) => return,
        };
        self.step = match self.engine.step_handover(input, now) {
            // It is sent as soon as it is committed.
            Some(Action::Raise(raise)) => {
                let takes =
                    Duration::from_secs(if raise.is_direct() { plot.answer_after } else { 0 });
                Step::Await(now.plus(takes), Input::Written(cloud.raise(&raise, now)))
            }
            action => action.map_or(Step::Feed(Input::Tick), Step::Perform),
        };
    }

    fn read(
        &mut self,
        wanted: impl Fn(&GroupId) -> bool,
        cloud: &mut Cloud<'_>,
        now: Timestamp,
    ) -> bool {
        cloud.groups(wanted, now).map(|groups| self.engine.groups_read(groups, now, now)).is_some()
    }

    pub fn watch_nodes(&mut self, world: &World, now: Timestamp) {
        let booted = now.minus(READY_AFTER);
        let nodes = || {
            let all = world.groups.iter().flat_map(|group| &group.nodes);
            all.filter(|node| {
                node.ready || node.launched_at <= booted && node.ready_at < Timestamp::MAX
            })
        };
        let known = self.nodes.get_or_insert_with(|| {
            self.engine.nodes_listed(Some([].into()));
            BTreeMap::new()
        });
        if nodes().count() == known.len()
            && nodes().all(|node| known.get(&node.id) == Some(&node.ready))
        {
            return;
        }
        let now_known: BTreeMap<_, _> = nodes().map(|node| (node.id.clone(), node.ready)).collect();
        for gone in known.keys().filter(|id| !now_known.contains_key(*id)) {
            self.engine.node_deleted(gone, &Node::default(), now);
        }
        for (id, started) in
            now_known.iter().filter(|(id, started)| known.get(*id) != Some(*started))
        {
            let taint = || Taint {
                key: "startup-taint.cluster-autoscaler.kubernetes.io/cni".into(),
                ..Taint::default()
            };
            let node = Node { taints: Vec::from_iter((!started).then(taint)), ..Node::default() };
            self.engine.node_changed(id.clone(), Some(&node));
        }
        *known = now_known;
    }
}
