//! What a seed decides.

use std::time::Duration;

use fastrand::Rng;

use super::cloud::Reading;
use crate::engine::fixtures::spot;
use crate::model::{CAPACITY_TYPE, CapacityType, INSTANCE_TYPE_LABEL, Release};
use crate::sim::{Delays, Group, World};

const ZONES: u32 = 3;

/// Times are in seconds from the start.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent twists")]
pub struct Plot {
    pub seed: u64,
    pub release: Release,
    pub scan_interval: u64,
    /// A new pod or a scale-up starts cluster-autoscaler's next loop early.
    pub frequent_loops: bool,
    pub balancing: Balancing,
    pub dry: u32,
    /// How many more machines the dry groups still launch.
    pub room: u32,
    pub lingers: bool,
    pub healthy_spot: bool,
    /// Full nodes that on-demand has already.
    pub busy: u32,
    /// And each spot group.
    pub busy_spot: u32,
    /// On-demand's machines beyond its size, which are there to replace older ones.
    pub surplus: u32,
    /// So many of on-demand's next machines never join.
    pub duds: u32,
    /// The pods have a `DoNotSchedule` spread over zones, and each zone has on-demand.
    pub spread: bool,
    /// `None` for a role that may only set sizes.
    pub direct: Option<Reading>,
    /// How long a direct launch takes to answer.
    pub answer_after: u64,
    /// Each step of a hand-over takes half a second, so that anything can fall between two.
    pub slow_steps: bool,
    /// A node that boots for over a minute is Ready by then, with a start-up taint.
    pub delays: Delays,
    pub waves: Vec<(u64, u32)>,
    /// When the cloud takes every machine of the cheapest group back.
    pub reclaimed_at: Option<u64>,
    pub spot_returns_at: Option<u64>,
    pub pods_deleted_at: Option<u64>,
    pub max_lag: u64,
    pub throttled_at: Option<u64>,
    /// Of each call.
    pub fault_rate: f64,
    pub status_is_read: bool,
    pub restart: Option<(u64, Restart)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balancing {
    Off,
    /// A label tells spot from on-demand.
    WithinMarkets,
    AcrossMarkets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    Crash,
    /// The state file goes with it.
    NewPod,
    LeaderChange,
}

impl Plot {
    /// The end-to-end harness: six dry groups, four pods, and no fault but late reads.
    pub fn plain(seed: u64) -> Self {
        Self {
            seed,
            release: Release::LATEST,
            scan_interval: 10,
            frequent_loops: true,
            balancing: Balancing::Off,
            dry: 6,
            room: 0,
            lingers: false,
            healthy_spot: false,
            busy: 0,
            busy_spot: 0,
            surplus: 0,
            duds: 0,
            spread: false,
            direct: Some(Reading::Launched),
            answer_after: 2,
            slow_steps: false,
            delays: Delays::default(),
            waves: vec![(Rng::with_seed(seed).u64(15..75), 4)],
            reclaimed_at: None,
            spot_returns_at: None,
            pods_deleted_at: None,
            max_lag: 5,
            throttled_at: None,
            fault_rate: 0.0,
            status_is_read: true,
            restart: None,
        }
    }

    pub fn of(seed: u64) -> Self {
        use Balancing::{AcrossMarkets, Off, WithinMarkets};
        use Reading::{Launched, Requested, Unchanged};
        let random = &mut Rng::with_seed(seed);
        let first = random.u64(15..75);
        let sometimes =
            |random: &mut Rng, within| (random.u8(..3) == 0).then(|| first + random.u64(..within));
        let rarely =
            |random: &mut Rng, most| u32::from(random.u8(..12) == 0) * random.u32(1..=most);
        let second = sometimes(random, 90).map(|at| (at, random.u32(1..12)));
        let restarts = [Restart::Crash, Restart::NewPod, Restart::LeaderChange];
        let readings = [None, None, None, Some(Launched), Some(Requested), Some(Unchanged)];
        let (busy, busy_spot) = (one_of(random, [0, 3, 10]), one_of(random, [0, 0, 1, 4]));
        let spread = random.u8(..10) == 0;
        let (surplus, reclaimed_at) = (rarely(random, 3).min(busy), sometimes(random, 60));
        Self {
            seed,
            release: Release(one_of(random, [31, 35, 36, 36])),
            scan_interval: one_of(random, [10, 10, 10, 2, 30]),
            frequent_loops: random.bool(),
            balancing: one_of(random, [Off, Off, Off, WithinMarkets, AcrossMarkets]),
            dry: random.u32(1..7),
            room: one_of(random, [0, 0, 0, 1, 3]),
            lingers: random.u8(..8) == 0,
            healthy_spot: random.u8(..4) == 0,
            busy,
            busy_spot,
            // The scheduler of the model has no order between spread pods and displaced ones.
            surplus: if spread { 0 } else { surplus },
            reclaimed_at: reclaimed_at.filter(|_| busy_spot > 0 && !spread),
            duds: rarely(random, 3),
            spread,
            direct: one_of(random, readings),
            answer_after: one_of(random, [0, 2, 2, 8]),
            slow_steps: random.u8(..4) > 0,
            delays: Delays {
                launch: Duration::from_secs(random.u64(1..7)),
                retry: Duration::from_mins(1),
                boot: Duration::from_secs(one_of(random, [30, 30, 45, 45, 45, 75, 200, 400])),
                restart: Duration::ZERO,
            },
            waves: [(first, random.u32(1..20))].into_iter().chain(second).collect(),
            spot_returns_at: sometimes(random, 120),
            pods_deleted_at: sometimes(random, 60).filter(|_| random.u8(..3) == 0),
            max_lag: one_of(random, [0, 3, 5, 8]),
            throttled_at: sometimes(random, 30),
            fault_rate: one_of(random, [0.0, 0.05, 0.2]),
            status_is_read: random.bool(),
            restart: sometimes(random, 60).zip(random.choice(restarts)),
        }
    }

    /// Each wave may end in a node that is half full, in each zone that it is spread over.
    pub fn nodes_needed(&self) -> u32 {
        let zones = if self.spread { ZONES } else { 1 };
        let waves = self.waves.iter().map(|(_, pods)| pods.div_ceil(zones).div_ceil(2) * zones);
        waves.sum::<u32>() + self.reclaimed_at.map_or(0, |_| self.busy_spot) + self.duds
    }

    /// When pods last begin to wait.
    pub fn last_demand(&self) -> u64 {
        self.waves.iter().map(|(at, _)| *at).chain(self.reclaimed_at).max().unwrap_or(0)
    }

    /// Under this reading a launch needs a second write, which a process that has just started or an
    /// autoscaler that can't be held may upset.
    pub fn may_leave_a_launch_unfinished(&self) -> bool {
        self.direct == Some(Reading::Unchanged)
            && (self.restart.is_some() || !self.release.honours_holds())
    }

    /// Cheapest first, with no machine yet and no pool dry.
    pub fn world(&self) -> World {
        let dry = (0..self.dry).map(|n| {
            let (instance_type, zone) = (format!("m{}.large", n / ZONES), (n % ZONES).to_string());
            spot(&format!("spot-{n}"), &instance_type, &zone, 0.06 + f64::from(n) * 0.004)
        });
        let healthy = self.healthy_spot.then(|| spot("healthy", "c5.large", "0", 0.15));
        let on_demand = (0..if self.spread { ZONES } else { 1 }).map(|zone| {
            let (id, zone) = (format!("od-{zone}"), zone.to_string());
            Group::new(&id, CapacityType::OnDemand, "m0.large", &zone, 0.192)
        });
        let mut groups: Vec<_> = dry.chain(healthy).chain(on_demand).collect();
        for group in &mut groups {
            group.launches_directly = self.direct.is_some();
            let labels = [
                (INSTANCE_TYPE_LABEL, group.pool().instance_type.as_ref()),
                (CAPACITY_TYPE, group.pool().market.into()),
            ];
            let compared = match self.balancing {
                Balancing::Off => 0,
                Balancing::AcrossMarkets => 1,
                Balancing::WithinMarkets => 2,
            };
            group.labels =
                labels[..compared].iter().map(|&(key, value)| (key.into(), value.into())).collect();
        }
        World::new(groups, self.delays)
    }
}

fn one_of<T: Copy, const N: usize>(random: &mut Rng, values: [T; N]) -> T {
    values[random.usize(..N)]
}
