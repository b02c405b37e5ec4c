//! What a seed decides.

use std::time::Duration;

use fastrand::Rng;

use super::cloud::Reading;
use crate::engine::fixtures::{on_demand, spot};
use crate::model::Release;
use crate::sim::{Delays, World};

/// Times are in seconds from the start.
#[derive(Debug)]
pub struct Plot {
    pub seed: u64,
    pub release: Release,
    pub scan_interval: u64,
    pub dry: u32,
    /// How many machines the dry groups still launch.
    pub room: u32,
    pub lingers: bool,
    pub healthy_spot: bool,
    /// Full nodes that on-demand has already.
    pub busy: u32,
    /// `None` for a role that may only set sizes.
    pub direct: Option<Reading>,
    pub delays: Delays,
    pub waves: Vec<(u64, u32)>,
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
pub enum Restart {
    Crash,
    /// The state file goes with it.
    NewPod,
    LeaderChange,
}

impl Plot {
    pub fn of(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let first = random.u64(15..75);
        let sometimes =
            |random: &mut Rng, within| (random.u8(..3) == 0).then(|| first + random.u64(..within));
        let second = sometimes(random, 90).map(|at| (at, random.u32(1..12)));
        let restarts = [Restart::Crash, Restart::NewPod, Restart::LeaderChange];
        let readings = [
            None,
            None,
            None,
            Some(Reading::Launched),
            Some(Reading::Requested),
            Some(Reading::Unchanged),
        ];
        Self {
            seed,
            release: Release(random.choice([31, 35, 36, 36]).unwrap()),
            scan_interval: random.choice([10, 10, 10, 2, 30]).unwrap(),
            dry: random.u32(1..7),
            room: random.choice([0, 0, 0, 1, 3]).unwrap(),
            lingers: random.u8(..8) == 0,
            healthy_spot: random.u8(..4) == 0,
            busy: random.choice([0, 3, 10]).unwrap(),
            direct: random.choice(readings).unwrap(),
            delays: Delays {
                launch: Duration::from_secs(random.u64(1..7)),
                retry: Duration::from_mins(1),
                boot: Duration::from_secs(random.choice([30, 45, 75, 200]).unwrap()),
            },
            waves: [(first, random.u32(1..20))].into_iter().chain(second).collect(),
            spot_returns_at: sometimes(random, 120),
            pods_deleted_at: sometimes(random, 60).filter(|_| random.u8(..3) == 0),
            max_lag: random.choice([0, 3, 5, 8]).unwrap(),
            throttled_at: sometimes(random, 30),
            fault_rate: random.choice([0.0, 0.05, 0.2]).unwrap(),
            status_is_read: random.bool(),
            restart: sometimes(random, 60).zip(random.choice(restarts)),
        }
    }

    /// Each wave may end in a node that is half full.
    pub fn nodes_needed(&self) -> u32 {
        self.waves.iter().map(|(_, pods)| pods.div_ceil(2)).sum()
    }

    /// Under this reading a launch needs a second write, which only the process that made it sends.
    pub fn may_leave_a_launch_unfinished(&self) -> bool {
        self.direct == Some(Reading::Unchanged) && self.restart.is_some()
    }

    pub fn world(&self) -> World {
        let dry = (0..self.dry).map(|n| {
            let price = 0.06 + f64::from(n) * 0.004;
            let mut group =
                spot(&format!("spot-{n}"), &format!("m{}.large", n / 3), &n.to_string(), price);
            group.room = self.room;
            group
        });
        let healthy = self.healthy_spot.then(|| spot("healthy", "c5.large", "0", 0.15));
        let groups = dry.chain(healthy).chain([on_demand("od", 0.192)]);
        let mut world = World::new(groups.collect(), self.delays);
        let dry = world.groups.iter().take(self.dry as usize);
        world.dry = dry.map(|group| (group.pool.clone(), self.lingers)).collect();
        world.groups.iter_mut().for_each(|group| group.launches_directly = self.direct.is_some());
        world
    }
}
