//! One run of a plot. A hand-over takes a tick for each step, so anything can fall between two.

use std::time::Duration;

use jiff::Timestamp;

use super::cloud::Cloud;
use super::plot::{Plot, Restart};
use crate::engine::{Engine, EngineEvent};
use crate::handover::{Action, Input, SharedHolds, Unsaved};
use crate::model::{AutoscalerFlags, AutoscalerInfo, GroupId, TimestampExt};
use crate::settings::Settings;
use crate::sim::pods::Pod;
use crate::sim::{Actor, Autoscaler, Event, Group};
use crate::state::State;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
const TICKS_PER_SECOND: u64 = 2;
const LONGEST: u64 = 3 * 3600;
/// After the last pod is placed, for stale writes and the cloud's retries to show.
const AFTERMATH: u64 = 130;
/// In which neither autoscaler runs.
const ELECTION: u64 = 15;

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts of a run")]
pub struct Ending {
    pub handed_over: bool,
    /// Cluster-autoscaler scaled up while no process of ours was up, or is too old to hold.
    pub unheld: bool,
    /// New pods had waited as long as they may behind held ones, and so the hold was lifted early.
    pub outwaited: bool,
    pub removed_by_us: u32,
    pub removed_by_autoscaler: u32,
    pub bought: u32,
    pub all_placed: bool,
    pub placed_after: u64,
    log: Vec<(Timestamp, Entry)>,
}

enum Entry {
    World(Event),
    Engine(usize, EngineEvent),
}

impl Ending {
    pub fn timeline(&self) -> String {
        let lines = self.log.iter().map(|(at, entry)| {
            let text = match entry {
                Entry::World(event) => format!("{event:?}"),
                Entry::Engine(replica, event) => format!("  replica {replica}: {event}"),
            };
            format!("{:7.1}  {text}", at.after(START).as_secs_f64())
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    fn note(&mut self, events: impl Iterator<Item = (Timestamp, Event)>) {
        let mut writer = Actor::Autoscaler;
        for (at, event) in events {
            match event {
                Event::Placed(_) => continue,
                Event::Resized { by, .. } => writer = by,
                Event::Terminated { .. } if writer == Actor::Sidecar => self.removed_by_us += 1,
                Event::Terminated { .. } => self.removed_by_autoscaler += 1,
                Event::Ready { nodes, .. } => self.bought += nodes,
                _ => {}
            }
            self.handed_over |= writer == Actor::Sidecar;
            self.log.push((at, Entry::World(event)));
        }
    }
}

enum Step {
    Feed(Input),
    Perform(Action),
}

struct Process {
    engine: Engine,
    disk: State,
    step: Step,
    up_from: u64,
}

impl Process {
    fn start(plot: &Plot, disk: &State, cloud: &Cloud<'_>, up_from: u64) -> Self {
        let state = serde_json::from_str(&serde_json::to_string(disk).unwrap()).unwrap();
        let mut settings = Settings::default();
        settings.handover.enabled = true;
        let mut engine = Engine::new(state, settings);
        let (release, maxima) = (Some(plot.release), Some([].into()));
        engine.assume_autoscaler(AutoscalerInfo {
            release,
            maxima,
            flags: flags(plot),
            ..Default::default()
        });
        engine.prices_read(cloud.world.groups.iter().filter_map(Group::quote).collect(), START);
        Self { engine, disk: disk.clone(), step: Step::Feed(Input::Tick), up_from }
    }

    fn read(
        &mut self,
        ids: impl IntoIterator<Item = GroupId>,
        cloud: &mut Cloud<'_>,
        now: Timestamp,
    ) -> bool {
        cloud.groups(ids, now).map(|groups| self.engine.groups_read(groups, now, now)).is_some()
    }

    /// As the controllers do in one second.
    fn poll(&mut self, second: u64, cloud: &mut Cloud<'_>, now: Timestamp) {
        self.engine.nodes_listed(Some(cloud.world.ready()));
        if (second - self.up_from).is_multiple_of(15) || self.engine.state().groups.is_empty() {
            let all: Vec<_> = cloud.world.groups.iter().map(|group| group.id.clone()).collect();
            self.read(all, cloud, now);
        }
        self.read(self.engine.watched(now), cloud, now);
        for id in self.engine.failures_due(now) {
            self.engine.failures_read(&id, cloud.failures(&id, now), now);
        }
        self.engine.review(now);
    }

    fn share(&mut self, stored: &mut SharedHolds, now: Timestamp) -> bool {
        let next = self.engine.share_holds(stored.clone(), now);
        let through_json =
            |next| serde_json::from_value(serde_json::to_value(next).unwrap()).unwrap();
        next.map(|next| {
            if next != *stored {
                *stored = through_json(next);
            }
        })
        .is_some()
    }

    fn take_step(&mut self, cloud: &mut Cloud<'_>, holds: &mut SharedHolds, now: Timestamp) {
        let action = match std::mem::replace(&mut self.step, Step::Feed(Input::Tick)) {
            Step::Feed(input) => self.engine.step_handover(input, now),
            Step::Perform(Action::Read(groups)) => {
                let pending = cloud.world.pending_keys().collect();
                let read = self.read(groups, cloud, now);
                read.then(|| self.engine.step_handover(Input::Read(Some(pending)), now)).flatten()
            }
            Step::Perform(Action::Save) => {
                self.disk.clone_from(self.engine.state());
                let shared = !cloud.faults() && self.share(holds, now);
                return self.step =
                    Step::Feed(Input::Saved(shared.then_some(()).ok_or(Unsaved::Holds)));
            }
            Step::Perform(Action::Raise(_)) => {
                unreachable!("it is sent as soon as it is committed")
            }
        };
        self.step = match action {
            Some(Action::Raise(raise)) => Step::Feed(Input::Written(cloud.raise(&raise, now))),
            action => action.map_or(Step::Feed(Input::Tick), Step::Perform),
        };
    }
}

fn flags(plot: &Plot) -> AutoscalerFlags {
    AutoscalerFlags { scan_interval: Duration::from_secs(plot.scan_interval), ..Default::default() }
}

/// Without us, cluster-autoscaler takes the cheapest group on offer.
pub fn play(plot: &Plot, with_us: bool) -> Ending {
    let mut world = plot.world();
    let earlier = START.minus(Duration::from_hours(1));
    world.resize(&"od".into(), plot.busy, Actor::Autoscaler, earlier);
    world.add_pods(plot.busy * 2, earlier);
    world.advance(START);
    world.events.clear();
    let mut cloud = Cloud::new(plot, world, START);
    let mut autoscaler = Autoscaler::new(plot.release, flags(plot), plot.seed, START);
    let replicas = usize::from(with_us)
        * (1 + usize::from(matches!(plot.restart, Some((_, Restart::LeaderChange)))));
    let mut processes: Vec<_> =
        (0..replicas).map(|_| Process::start(plot, &State::default(), &cloud, 0)).collect();
    let (mut holds, mut leader, mut leads_from) = (SharedHolds::default(), 0, 0);
    let mut ending = Ending { unheld: !plot.release.honours_holds(), ..Ending::default() };
    let last_wave = plot.waves.iter().map(|(at, _)| *at).max().unwrap_or(0);

    for tick in 0..LONGEST * TICKS_PER_SECOND {
        let now = START.plus(Duration::from_millis(tick * 1000 / TICKS_PER_SECOND));
        let (second, on_the_second) =
            (tick / TICKS_PER_SECOND, tick.is_multiple_of(TICKS_PER_SECOND));
        let is_now = |at: Option<u64>| on_the_second && at == Some(second);
        for (_, pods) in plot.waves.iter().filter(|(at, _)| is_now(Some(*at))) {
            cloud.world.add_pods(*pods, now);
        }
        if is_now(plot.spot_returns_at) {
            cloud.world.dry.clear();
        }
        if is_now(plot.pods_deleted_at) {
            cloud.world.pending.clear();
        }
        match plot.restart.filter(|(at, _)| {
            with_us && tick == at * TICKS_PER_SECOND + plot.seed % TICKS_PER_SECOND
        }) {
            Some((_, Restart::LeaderChange)) => (leader, leads_from) = (1, second + ELECTION),
            Some((_, restart)) => {
                let disk = if restart == Restart::Crash {
                    processes[0].disk.clone()
                } else {
                    State::default()
                };
                processes[0] = Process::start(plot, &disk, &cloud, second + 1 + plot.seed / 2 % 4);
            }
            None => {}
        }
        cloud.advance(now);

        for process in processes.iter_mut().filter(|process| process.up_from <= second) {
            if on_the_second {
                process.poll(second, &mut cloud, now);
                process.disk.clone_from(process.engine.state());
                if (second - process.up_from).is_multiple_of(2) {
                    process.share(&mut holds, now);
                }
                if plot.status_is_read && second.is_multiple_of(5) {
                    process.engine.ca_status_read(autoscaler.status(), now);
                }
            }
            process.take_step(&mut cloud, &mut holds, now);
        }
        if let Some(request) =
            (second >= leads_from).then(|| autoscaler.scan(&mut cloud.world, now)).flatten()
        {
            let reply = match processes.get_mut(leader) {
                Some(process) if process.up_from <= second => {
                    let decision = process.engine.answer(request.clone(), now);
                    process.share(&mut holds, now);
                    let waited =
                        |pod: &Pod| now.after(pod.since).as_secs() >= 90 - plot.scan_interval;
                    ending.outwaited |= decision.hold.is_none()
                        && plot.waves.len() > 1
                        && second > last_wave
                        && cloud.world.pending.iter().all(waited);
                    Some(decision.picks.clone())
                }
                Some(_) => None,
                None => {
                    let mut groups = cloud.world.groups.iter().map(|group| group.id.clone());
                    Some(Vec::from_iter(groups.find(|id| request.candidate(id).is_some())))
                }
            };
            ending.unheld |= reply.is_none();
            autoscaler.act(&mut cloud.world, &request, reply.as_deref(), now);
            cloud.record(now);
        }

        ending.note(cloud.world.events.drain(..));
        for (replica, process) in processes.iter_mut().enumerate() {
            let events = process.engine.take_events().into_iter();
            ending.log.extend(events.map(|event| (now, Entry::Engine(replica, event))));
        }
        if second <= last_wave || !cloud.world.pending.is_empty() {
            ending.placed_after = second;
        } else if second > ending.placed_after + AFTERMATH {
            ending.all_placed = true;
            break;
        }
    }
    let booting = cloud.world.groups.iter().map(|group| group.live() - group.ready());
    ending.bought += booting.sum::<u32>();
    ending
}
