//! What the fleet has cost, and what has happened to its scale-ups, since we first ran.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::calendar::{Calendar, Period};
use super::{Credits, Tally, Usage};
use crate::model::{GroupId, InstanceId, TimestampExt, digest};

/// These keep it well within a config map's megabyte.
const MAX_GROUPS: usize = 1000;
const MAX_SLICES: usize = 120;
const MAX_LATELY_LOST: usize = 1000;
/// Longer than a new pod reads the cloud's word on lost machines back.
const LATELY: Duration = Duration::from_hours(2);
const SHORTEST_SLICE: Duration = Duration::from_secs(10);
const OTHERS: &str = "(other groups)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub period: Option<Range<Timestamp>>,
    /// The part of the period in which a process of ours could read the groups.
    pub covered_seconds: f64,
    pub groups: BTreeMap<GroupId, Usage>,
    /// Oldest first. Neighbours are merged as the period grows.
    pub slices: Vec<Slice>,
    /// The groups that were in an outage at the last entry, so that each outage counts once.
    pub out: BTreeSet<GroupId>,
    pub tally: Tally,
    #[serde(alias = "overruled")]
    pub credits: Credits,
    pub calendar: Calendar,
    /// Every [`Observation`] before this has been entered, by us or by another replica.
    pub observed_until: Option<Timestamp>,
    /// By a digest of each machine's id, so that a new pod doesn't count it again.
    lately_lost: BTreeMap<u64, Timestamp>,
}

/// Something that every replica sees, and that must count once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// A pod's wait has ended. `counted` is how much of it an earlier one of these has told of.
    Waited {
        wait: Duration,
        counted: Option<Duration>,
    },
    Lost {
        group: GroupId,
        machine: InstanceId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub from: Timestamp,
    pub covered_seconds: f64,
    pub cost: f64,
    pub on_demand_cost: f64,
    pub node_hours: f64,
    pub spot_node_hours: f64,
}

impl Ledger {
    pub fn total(&self) -> Usage {
        self.groups.values().sum()
    }

    /// All of it, as one period.
    pub fn so_far(&self) -> Option<Period> {
        let Range { start: from, end: to } = self.period.clone()?;
        let (covered_seconds, total) = (self.covered_seconds, self.total());
        Some(Period { from, to, covered_seconds, total, scale_ups: self.tally })
    }

    /// Enters this time, which follows all that is entered, at each group's `hourly` usage.
    pub fn enter(&mut self, during: Range<Timestamp>, hourly: &BTreeMap<GroupId, Usage>) {
        if self.calendar.lacks(during.start) {
            let so_far = self.so_far().unwrap_or_default();
            self.calendar.begin_day(during.start, so_far);
        }
        let out = hourly.iter().filter(|(_, hourly)| hourly.outage_seconds > 0.0);
        let was_out = std::mem::replace(&mut self.out, out.map(|(id, _)| id.clone()).collect());
        let hours = during.end.after(during.start).as_secs_f64() / 3600.0;
        let usage = hourly.iter().map(|(id, hourly)| {
            let outages = f64::from(self.out.contains(id) && !was_out.contains(id));
            (id.clone(), Usage { outages, ..hourly.times(hours) })
        });
        let usage: &BTreeMap<_, _> = &usage.collect();
        let covered_seconds = during.end.after(during.start).as_secs_f64();
        let Usage { cost, on_demand_cost, node_hours, spot_node_hours, .. } = usage.values().sum();
        let slice = Slice {
            from: during.start,
            covered_seconds,
            cost,
            on_demand_cost,
            node_hours,
            spot_node_hours,
        };
        self.extend(during, usage, &[slice]);
    }

    /// Takes in a ledger that began after this one's end.
    pub fn append(&mut self, later: &Self) {
        if let Some(period) = later.period.clone() {
            self.extend(period, &later.groups, &later.slices);
            self.out.clone_from(&later.out);
        }
        self.lately_lost.extend(&later.lately_lost);
        self.observed_until = self.observed_until.max(later.observed_until);
    }

    pub fn has_lost(&self, machine: &InstanceId) -> bool {
        self.lately_lost.contains_key(&digest(machine.as_ref()))
    }

    pub fn observe(&mut self, observation: &Observation, at: Timestamp) {
        match observation {
            Observation::Waited { wait, counted } => {
                self.tally.waited(*wait, *counted);
                self.calendar.waited(*wait);
            }
            Observation::Lost { machine, .. } if self.has_lost(machine) => {}
            Observation::Lost { group, machine } => {
                self.usage_of(group).lost_nodes += 1.0;
                self.lately_lost.retain(|_, then| at.after(*then) < LATELY);
                if self.lately_lost.len() < MAX_LATELY_LOST {
                    self.lately_lost.insert(digest(machine.as_ref()), at);
                }
            }
        }
    }

    pub fn lost_since(&self, since: Timestamp) -> usize {
        self.lately_lost.values().filter(|at| **at >= since).count()
    }

    fn usage_of(&mut self, id: &GroupId) -> &mut Usage {
        let has_room = self.groups.len() < MAX_GROUPS || self.groups.contains_key(id);
        let id = if has_room { id.clone() } else { OTHERS.into() };
        let name = id.name().into();
        self.groups.entry(id).or_insert(Usage { name, ..Usage::default() })
    }

    fn extend(
        &mut self,
        during: Range<Timestamp>,
        usage: &BTreeMap<GroupId, Usage>,
        slices: &[Slice],
    ) {
        let period = self.period.get_or_insert(during.clone());
        period.end = during.end;
        let (start, length) = (period.start, period.end.after(period.start));
        for (id, usage) in usage {
            let entered = self.usage_of(id).add(usage);
            if entered.name != OTHERS {
                entered.name.clone_from(&usage.name);
            }
        }
        self.covered_seconds += slices.iter().map(|slice| slice.covered_seconds).sum::<f64>();
        self.slices.extend(slices);

        // Widths double, so that the new slices are made of whole old ones.
        let slices = length.div_duration_f64(SHORTEST_SLICE) / MAX_SLICES as f64;
        let width = SHORTEST_SLICE.mul_f64(slices.max(1.0).log2().ceil().exp2());
        let index = |slice: &Slice| slice.from.after(start).div_duration_f64(width) as usize;
        self.slices.dedup_by(|later, earlier| {
            let merges = index(later) == index(earlier);
            if merges {
                earlier.covered_seconds += later.covered_seconds;
                earlier.cost += later.cost;
                earlier.on_demand_cost += later.on_demand_cost;
                earlier.node_hours += later.node_hours;
                earlier.spot_node_hours += later.spot_node_hours;
            }
            merges
        });
    }
}
