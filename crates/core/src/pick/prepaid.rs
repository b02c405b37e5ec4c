//! What is paid for already, and how much of it the on-demand nodes use.
//!
//! A node counts against one thing only: a capacity reservation if one suits it, and otherwise the
//! first commitment with room.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pricing::Prices;
use crate::model::{
    Candidate, CapacityType, GroupId, InstanceId, NodeGroup, Reservation, Size, Zone,
};
use crate::settings::{Commitment, CommitmentUnit};
use crate::state::Groups;

/// Smaller differences are rounding.
const NOTHING: f64 = 1e-6;

#[derive(Clone, Debug, Default)]
pub struct Prepaid {
    accounts: Vec<Account>,
    /// One for each zone of each group that an account covers.
    places: Vec<Place>,
    by_group: BTreeMap<GroupId, Vec<usize>>,
}

#[derive(Clone, Debug)]
struct Account {
    usage: CommitmentUse,
    covers: Vec<Cover>,
    /// So many of their nodes are known not to use it.
    outside: f64,
}

#[derive(Clone, Copy, Debug)]
struct Cover {
    /// Its index in [`Prepaid::places`].
    place: usize,
    /// What one node there takes of the account.
    each: f64,
}

#[derive(Clone, Debug)]
struct Place {
    zone: Zone,
    /// On-demand ones.
    nodes: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitmentUse {
    /// A capacity reservation goes by its id.
    pub name: String,
    pub unit: CommitmentUnit,
    /// Without what others use of a reservation.
    pub amount: f64,
    pub used: f64,
    pub groups: Vec<GroupId>,
}

impl Prepaid {
    /// `size` says which of a group's machines count.
    pub fn of(
        groups: &Groups,
        reservations: &[Reservation],
        commitments: &[Commitment],
        prices: Prices<'_>,
        size: fn(Size) -> u32,
    ) -> Self {
        let mut prepaid = Self::default();
        for reservation in reservations {
            let amount = reservation.ours + f64::from(reservation.available);
            prepaid.reserve(groups, reservation, amount, size);
        }
        for commitment @ Commitment { name, amount, unit, .. } in commitments {
            let usage = CommitmentUse {
                name: name.clone(),
                unit: *unit,
                amount: *amount,
                used: 0.0,
                groups: Vec::new(),
            };
            prepaid.open(groups, usage, 0.0, size, |group, _| {
                commitment.covers(group).then(|| node_in(*unit, group, prices))
            });
        }
        prepaid.settle();
        prepaid
    }

    /// The cloud says how much of a reservation is used, but not by whom.
    pub(crate) fn find_our_use(groups: &Groups, reservations: &mut Vec<Reservation>) {
        let mut prepaid = Self::default();
        for reservation in reservations.iter() {
            prepaid.reserve(
                groups,
                reservation,
                reservation.total.saturating_sub(reservation.available).into(),
                |size| size.live,
            );
        }
        let unpaid = prepaid.settle();
        for (reservation, account) in reservations.iter_mut().zip(&prepaid.accounts) {
            let left_out = account.covers.iter().filter(|_| reservation.available > 0);
            reservation.outside = left_out.map(|cover| unpaid[cover.place]).sum();
            reservation.ours = account.usage.used;
        }
        let mut usage = prepaid.usage();
        reservations.retain(|_| usage.next().is_some_and(|usage| !usage.groups.is_empty()));
    }

    pub fn usage(&self) -> impl Iterator<Item = &CommitmentUse> {
        self.accounts.iter().map(|account| &account.usage)
    }

    /// How many of these further on-demand nodes would be paid for. They go to its zones evenly.
    pub fn covers(&self, group: &GroupId, nodes: f64) -> f64 {
        let Some(places) = self.by_group.get(group) else { return 0.0 };
        let mut unpaid: BTreeMap<_, _> =
            places.iter().map(|at| (*at, nodes / places.len() as f64)).collect();
        let all: f64 = unpaid.values().sum();
        for Account { usage, covers, .. } in &self.accounts {
            let mut left = usage.amount - usage.used;
            for Cover { place, each } in covers {
                if let Some(nodes) = unpaid.get_mut(place) {
                    pay(nodes, *each, &mut left);
                }
            }
        }
        all - unpaid.values().sum::<f64>()
    }

    /// The name of what would be used less without the machine, if anything would.
    pub fn idled_without(&mut self, group: &GroupId, machine: &InstanceId) -> Option<String> {
        let before: Vec<_> = self.usage().map(|usage| usage.used).collect();
        self.remove(group, machine);
        let idled = self.usage().zip(before).find(|(usage, before)| usage.used < before - NOTHING);
        let name = idled.map(|(usage, _)| usage.name.clone());
        self.change(group, machine, 1.0);
        name
    }

    pub fn remove(&mut self, group: &GroupId, machine: &InstanceId) {
        self.change(group, machine, -1.0);
    }

    fn change(&mut self, group: &GroupId, machine: &InstanceId, by: f64) {
        let Some(mut places) = self.by_group.get(group).cloned() else { return };
        if places.iter().any(|at| machine.is_in(&self.places[*at].zone)) {
            places.retain(|at| machine.is_in(&self.places[*at].zone));
        }
        for at in &places {
            self.places[*at].nodes += by / places.len() as f64;
        }
        self.settle();
    }

    fn reserve(
        &mut self,
        groups: &Groups,
        reservation: &Reservation,
        amount: f64,
        size: fn(Size) -> u32,
    ) {
        let (name, unit) = (reservation.id.clone(), CommitmentUnit::Nodes);
        let usage = CommitmentUse { name, unit, amount, used: 0.0, groups: Vec::new() };
        self.open(groups, usage, reservation.outside, size, |group, zone| {
            (*zone == reservation.zone && reservation.suits(group)).then_some(1.0)
        });
    }

    /// `each` is what one node of a group in a zone takes of the account, if that covers it.
    fn open(
        &mut self,
        groups: &Groups,
        mut usage: CommitmentUse,
        outside: f64,
        size: fn(Size) -> u32,
        each: impl Fn(&NodeGroup, &Zone) -> Option<f64>,
    ) {
        let mut covers = Vec::new();
        let groups = groups.values().map(|tracked| &*tracked.group);
        for group in groups.filter(|group| group.buys(CapacityType::OnDemand)) {
            let before = covers.len();
            for (nth, zone) in zones_of(group).iter().enumerate() {
                let Some(each) = each(group, zone).filter(|each| *each > 0.0) else { continue };
                let places = self.by_group.entry(group.id.clone()).or_insert_with(|| {
                    let first = self.places.len();
                    self.places.extend(places_of(group, size(group.size)));
                    (first..self.places.len()).collect()
                });
                covers.push(Cover { place: places[nth], each });
            }
            usage.groups.extend((covers.len() > before).then(|| group.id.clone()));
        }
        self.accounts.push(Account { usage, covers, outside });
    }

    /// Returns each place's nodes that nothing pays for.
    fn settle(&mut self) -> Vec<f64> {
        let mut unpaid: Vec<_> = self.places.iter().map(|place| place.nodes.max(0.0)).collect();
        for Account { usage, covers, outside } in &mut self.accounts {
            let wanted: f64 = covers.iter().map(|cover| unpaid[cover.place] * cover.each).sum();
            usage.used = (wanted - *outside).clamp(0.0, usage.amount);
            let mut left = usage.used;
            for Cover { place, each } in covers {
                pay(&mut unpaid[*place], *each, &mut left);
            }
        }
        unpaid
    }
}

/// What one on-demand node of the group takes of a commitment.
pub(super) fn node_in(unit: CommitmentUnit, group: &NodeGroup, prices: Prices<'_>) -> f64 {
    match unit {
        CommitmentUnit::Nodes => 1.0,
        CommitmentUnit::Vcpus => {
            group.machines().first().map_or(0.0, |machine| machine.capacity.cpus())
        }
        CommitmentUnit::Hourly => {
            prices.of(Some(group), &Candidate::new(group.id.clone(), 1), 0.0).on_demand_price()
        }
    }
}

pub(super) fn pay(nodes: &mut f64, each: f64, left: &mut f64) {
    let paid = nodes.min(left.max(0.0) / each);
    *nodes -= paid;
    *left -= paid * each;
}

/// A group whose zones we don't know has one with no name.
fn zones_of(group: &NodeGroup) -> Vec<Zone> {
    if group.zones.is_empty() { vec!["".into()] } else { group.zones.clone() }
}

/// Machines whose ids name no zone, and those that are yet to come, are spread evenly.
fn places_of(group: &NodeGroup, size: u32) -> impl Iterator<Item = Place> {
    let (zones, nodes) = (zones_of(group), group.nodes_in(CapacityType::OnDemand, size));
    let listed =
        |zone: &Zone| group.instances.iter().flatten().filter(|id| id.is_in(zone)).count() as f64;
    let placed: f64 = zones.iter().map(listed).sum();
    let all = placed.max(f64::from(size) / f64::from(group.weight())).max(1.0);
    let elsewhere = (all - placed) / zones.len() as f64;
    zones
        .into_iter()
        .map(move |zone| Place { nodes: nodes * (listed(&zone) + elsewhere) / all, zone })
}

#[cfg(test)]
mod tests;
