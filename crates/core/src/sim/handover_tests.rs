//! The end-to-end scenarios on virtual time: the production policy against the model of
//! cluster-autoscaler, with seeded timing. A hand-over takes a tick per step, so that requests and
//! crashes can fall between any two.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use super::sidecar::Sidecar;
use super::{Actor, Autoscaler, Delays, Event, Group, World};
use crate::engine::fixtures::{on_demand, spot};
use crate::handover::{Action, Input};
use crate::model::{AutoscalerFlags, CapacityType, GroupId, Release, TimestampExt};
use crate::settings::Settings;
use crate::state::State;

const TICK: Duration = Duration::from_millis(250);
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
const RELEASES: [u32; 3] = [31, 35, 36];
const SEEDS: u64 = 12;

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent twists")]
struct Script {
    release: u32,
    seed: u64,
    dry: u32,
    enabled: bool,
    /// Failures are of a kind that cluster-autoscaler can't see.
    lingers: bool,
    other_family: bool,
    second_wave: bool,
    /// Crash instead of taking this step of hand-over, counted over the whole run.
    crash_at_step: Option<u32>,
}

#[derive(Debug)]
struct Ending {
    failover: Duration,
    rescuer: GroupId,
    lost: usize,
    busy_lost: usize,
    surplus: u32,
    crashed: bool,
}

enum Step {
    Feed(Input),
    Perform(Action),
}

/// A sidecar with a disk to crash onto.
struct Process {
    sidecar: Sidecar,
    disk: State,
    step: Step,
    steps_taken: u32,
}

impl Process {
    fn start(script: Script, disk: &State, world: &World, now: Timestamp) -> Self {
        let state = serde_json::from_str(&serde_json::to_string(disk).unwrap()).unwrap();
        let mut settings = Settings::default();
        settings.handover.enabled = script.enabled;
        let sidecar =
            Sidecar::start(state, settings, Sidecar::beside(Release(script.release)), world, now);
        Self { sidecar, disk: disk.clone(), step: Step::Feed(Input::Tick), steps_taken: 0 }
    }

    fn take_step(&mut self, world: &mut World, now: Timestamp) {
        let action = match std::mem::replace(&mut self.step, Step::Feed(Input::Tick)) {
            Step::Feed(input @ Input::Tick) => {
                let Some(read) = self.sidecar.engine.step_handover(input, now) else { return };
                let input = self.sidecar.perform(read, world, now);
                self.sidecar.engine.step_handover(input, now)
            }
            Step::Feed(input) => self.sidecar.engine.step_handover(input, now),
            Step::Perform(action) => {
                if action == Action::Save {
                    self.disk.clone_from(self.sidecar.engine.state());
                }
                self.step = Step::Feed(self.sidecar.perform(action, world, now));
                None
            }
        };
        if let Some(action) = action {
            self.step = Step::Perform(action);
        }
        self.steps_taken += 1;
    }
}

impl Script {
    fn handover(dry: u32) -> Self {
        Self {
            release: 36,
            seed: 0,
            dry,
            enabled: true,
            lingers: false,
            other_family: false,
            second_wave: false,
            crash_at_step: None,
        }
    }

    /// For each kind of release, with each seed.
    fn variations(self) -> impl Iterator<Item = Self> {
        RELEASES
            .into_iter()
            .flat_map(move |release| (0..SEEDS).map(move |seed| Self { release, seed, ..self }))
    }

    fn world(self, random: &mut Rng) -> World {
        let dry = (0..self.dry).map(|n| {
            let family = if self.other_family { 0 } else { n / 3 };
            spot(
                &format!("spot-{n}"),
                &format!("m{family}.large"),
                &n.to_string(),
                0.06 + f64::from(n) * 0.004,
            )
        });
        let dry: Vec<_> = dry.collect();
        let other = self.other_family.then(|| spot("other", "c5.large", "0", 0.15));
        let groups = dry.iter().cloned().chain(other).chain([on_demand("od", 0.192)]);
        let delays = Delays {
            restart: Duration::ZERO,
            launch: Duration::from_millis(random.u64(3000..6000)),
            retry: Duration::from_mins(1),
            boot: Duration::from_secs(random.u64(30..75)),
        };
        let mut world = World::new(groups.collect(), delays);
        world.room = dry.iter().map(|group| (group.pool().clone(), 0)).collect();
        world.lingers = self.lingers;
        world
    }

    fn play(self) -> Ending {
        let mut random = Rng::with_seed(self.seed);
        let mut world = self.world(&mut random);
        let mut autoscaler =
            Autoscaler::new(Release(self.release), AutoscalerFlags::default(), self.seed, START);
        let mut process = Process::start(self, &State::default(), &world, START);
        let (first_wave, phase) = (random.u32(1..240), random.u32(..60));
        let second_wave = self.second_wave.then(|| first_wave + random.u32(20..280));
        let (mut pods, mut crashed, mut placed_at) = (0, false, None);

        for tick in 0.. {
            assert!(tick < 4 * 900, "pods are still pending: {self:?}\n{:#?}", world.events);
            let now = START.plus(TICK * tick);
            let arriving =
                4 * u32::from(tick == first_wave) + 2 * u32::from(Some(tick) == second_wave);
            world.add_pods(arriving, now);
            pods += arriving;
            world.advance(now);
            if let Some(request) = autoscaler.scan(&mut world, now) {
                let reply = process.sidecar.answer(&request, now);
                autoscaler.act(&mut world, &request, Some(&reply), now);
            }
            if (tick + phase) % 4 == 0 {
                process.sidecar.poll(&world, now);
                process.disk.clone_from(process.sidecar.engine.state());
            }
            let under_way = process.sidecar.engine.state().scale_ups.attempts().next().is_some();
            if !crashed && under_way && self.crash_at_step == Some(process.steps_taken) {
                (process, crashed) = (Process::start(self, &process.disk, &world, now), true);
            }
            process.take_step(&mut world, now);

            if tick <= second_wave.unwrap_or(first_wave) || !world.pending.is_empty() {
                placed_at = None;
            } else if tick > *placed_at.get_or_insert(tick) + 4 * 90 {
                break;
            }
        }
        Ending::of(&world, pods, crashed)
    }
}

impl Ending {
    fn of(world: &World, pods: u32, crashed: bool) -> Self {
        let launches = |group: &Group| {
            group.pool().market == CapacityType::OnDemand || !world.room.contains_key(group.pool())
        };
        let (mut resizes, mut lost) = (Vec::new(), Vec::new());
        for (at, event) in &world.events {
            match event {
                Event::Resized { by, group, from, to } => {
                    assert!(*by == Actor::Autoscaler || to > from, "we lowered a group: {event:?}");
                    resizes.push((*at, world.group(group).unwrap()));
                }
                Event::Terminated { busy, .. } => lost.push(*busy),
                _ => {}
            }
        }
        let (at, rescuer) = resizes.iter().find(|(_, group)| launches(group)).unwrap();
        Self {
            failover: at.after(resizes[0].0),
            rescuer: rescuer.id.clone(),
            lost: lost.len(),
            busy_lost: lost.iter().filter(|busy| **busy).count(),
            surplus: world.groups.iter().map(Group::live).sum::<u32>() - pods / 2,
            crashed,
        }
    }

    /// Where replies can't hold, only the weaker promise is made.
    fn assert_harmless(&self, script: Script) {
        assert_eq!(self.busy_lost, 0, "{script:?} {self:?}");
        if Release(script.release).honours_holds() {
            assert_eq!((self.lost, self.surplus), (0, 0), "{script:?} {self:?}");
        }
    }
}

/// When cluster-autoscaler's refresh falls just after a failure, it rightly gets there first.
fn assert_fails_over_within(seconds: u64, script: Script) {
    for script in script.variations() {
        let ending = script.play();
        assert!(ending.failover <= Duration::from_secs(seconds), "{script:?} {ending:?}");
        ending.assert_harmless(script);
    }
}

#[test]
fn one_dry_group_is_handed_over_within_ten_seconds_even_if_the_autoscaler_cannot_see_it() {
    assert_fails_over_within(10, Script::handover(1));
    assert_fails_over_within(10, Script { lingers: true, ..Script::handover(1) });
}

#[test]
fn six_or_twelve_dry_groups_are_handed_over_within_thirty_seconds() {
    assert_fails_over_within(30, Script::handover(6));
    assert_fails_over_within(30, Script::handover(12));
}

#[test]
fn ranking_alone_reaches_on_demand_within_200_seconds() {
    assert_fails_over_within(200, Script { enabled: false, ..Script::handover(12) });
}

#[test]
fn a_healthy_family_gets_the_work_rather_than_on_demand() {
    for script in (Script { other_family: true, ..Script::handover(6) }).variations() {
        let ending = script.play();
        assert_eq!(ending.rescuer.as_ref(), "other", "{script:?}");
        ending.assert_harmless(script);
    }
}

#[test]
fn a_second_wave_of_pods_costs_no_node_and_buys_none_twice() {
    for (dry, other_family) in [(1, false), (6, false), (6, true)] {
        for script in
            (Script { second_wave: true, other_family, ..Script::handover(dry) }).variations()
        {
            script.play().assert_harmless(script);
        }
    }
}

#[test]
fn a_crash_at_any_step_repeats_no_write_and_strands_no_pod() {
    for step in 0..=10 {
        let script =
            Script { crash_at_step: Some(step), second_wave: step % 2 == 0, ..Script::handover(3) };
        let endings = script.variations().filter(|script| script.seed < 4).map(|script| {
            let ending = script.play();
            ending.assert_harmless(script);
            ending
        });
        assert!(
            endings.filter(|ending| ending.crashed).count() > 0,
            "step {step} was never reached"
        );
    }
}
