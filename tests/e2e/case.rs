//! What is run, and what must hold.

use std::fmt;

use spot_expander_testkit::cloud::{Group, NO_CAPACITY, on_demand, spot};

use crate::run::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Priority,
    /// With a 30-minute initial backoff.
    PriorityTuned,
    /// The priority expander, on the config map that we publish.
    Published,
    Rank,
    Handover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twist {
    None,
    /// Launches fail as `Cancelled`, which cluster-autoscaler ignores.
    Cancelled,
    /// Two more pods, 20 s in.
    SecondWave,
    /// `kill -9` before the first failure, after each of our raises, and while nodes boot.
    Killed,
    /// The dry groups are one family, and a dearer spot group of another is healthy.
    OtherFamily,
    /// Our role may not launch instances.
    SizesOnly,
    /// The sidecar loses its state file 8 s after on-demand is raised, and two more pods arrive.
    NewPod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    pub strategy: Strategy,
    pub dry: u32,
    pub twist: Twist,
}

impl Case {
    /// The slowest first.
    pub fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for (dry, twist) in
            [(12, Twist::None), (1, Twist::Cancelled), (6, Twist::None), (1, Twist::None)]
        {
            let strategies =
                [Strategy::Priority, Strategy::PriorityTuned, Strategy::Rank, Strategy::Handover];
            cases.extend(strategies.map(|strategy| Self { strategy, dry, twist }));
        }
        cases.push(Self { strategy: Strategy::Published, dry: 12, twist: Twist::None });
        let twists = [
            (1, Twist::SecondWave),
            (6, Twist::SecondWave),
            (6, Twist::Killed),
            (6, Twist::OtherFamily),
            (12, Twist::SizesOnly),
            (6, Twist::NewPod),
        ];
        cases.extend(twists.map(|(dry, twist)| Self { strategy: Strategy::Handover, dry, twist }));
        cases
    }

    /// Cheapest first. Two pods fit on a node of any of them.
    pub fn groups(self) -> Vec<Group> {
        let status = if self.twist == Twist::Cancelled { "Cancelled" } else { "Failed" };
        let zones = if self.twist == Twist::OtherFamily { 6 } else { 3 };
        let dry = (0..self.dry).map(|n| {
            let family = ["m5", "m6i", "r5", "m5a"][n as usize / zones];
            let zone = ['a', 'b', 'c', 'd', 'e', 'f'][n as usize % zones];
            let price = 0.06 + f64::from(n) * 0.004;
            spot(&format!("spot-{family}-{zone}"), &format!("{family}.xlarge"), zone, price)
                .failing(status, NO_CAPACITY)
        });
        let other =
            (self.twist == Twist::OtherFamily).then(|| spot("spot-c5-a", "c5.xlarge", 'a', 0.15));
        dry.chain(other).chain([on_demand("on-demand", "m5.xlarge", 0.192)]).collect()
    }

    /// The baselines are only measured, and so is ranking where the autoscaler alone sets the pace.
    pub fn fault(self, outcome: &Outcome, read_lag: u8) -> Option<&'static str> {
        let limit = match (self.strategy, self.dry) {
            (Strategy::Handover, 1) => 10.0 + f64::from(read_lag),
            (Strategy::Handover, _) => 30.0,
            (Strategy::Rank | Strategy::Published, 2..) => 150.0,
            _ => return None,
        };
        let right_group = if self.twist == Twist::OtherFamily { "spot-c5-a" } else { "on-demand" };
        match outcome.settled {
            _ if outcome.failover.is_none_or(|time| time > limit) => Some("TOO SLOW"),
            _ if outcome.rescuer != right_group => Some("WRONG GROUP"),
            None if self.strategy == Strategy::Handover => Some("PODS STILL PENDING"),
            Some(end) if end.lost > 0 => Some("NODE LOST"),
            Some(end) if end.surplus > 0 => Some("SURPLUS"),
            _ => None,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strategy = match self.strategy {
            Strategy::Priority => "priority",
            Strategy::PriorityTuned => "priority-tuned",
            Strategy::Published => "published",
            Strategy::Rank => "rank",
            Strategy::Handover => "handover",
        };
        let twist = match self.twist {
            Twist::None => "",
            Twist::Cancelled => "/cancelled",
            Twist::SecondWave => "/second-wave",
            Twist::Killed => "/killed",
            Twist::OtherFamily => "/other-family",
            Twist::SizesOnly => "/sizes-only",
            Twist::NewPod => "/new-pod",
        };
        write!(f, "{strategy}/{}-dry{twist}", self.dry)
    }
}
