//! Our own share of the savings. Each is a difference of two bills for the same pods, and becomes
//! the [`Credit`] of the machines that those pods run on.
//!
//! A pick is held against what cluster-autoscaler's other expanders would have chosen, and in shadow
//! their choice against ours. Where theirs would have failed, it is a failover, and is held against
//! their next choice that would have launched. A drain saves its node's price less the new nodes',
//! from when that node is gone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;

use super::Decision;
use crate::model::{DrainReason, GroupId, InstanceId, NodeName, Phase};
use crate::pick::{Picker, Ranked, usage_of};
use crate::rebalance::{DrainState, PlanSummary};
use crate::settings::Settings;
use crate::state::{Cause, Credit, Filled, Savings};

/// As many as there can be scale-ups under way.
const MAX_RAISES: usize = 1024;

/// The savings that are yet to begin.
#[derive(Debug, Default)]
pub struct Prospects {
    /// Oldest first, with the time of each reply. Its decision may be forgotten before its nodes come.
    raises: VecDeque<(Timestamp, Credit)>,
    drains: BTreeMap<NodeName, Drained>,
}

#[derive(Debug)]
struct Drained {
    cause: Cause,
    hourly: f64,
    onto: BTreeSet<InstanceId>,
    is_emptied: bool,
}

impl Prospects {
    pub fn raised(&mut self, decision: &Decision, group: &GroupId, settings: &Settings) {
        if self.raises.len() >= MAX_RAISES {
            self.raises.pop_front();
        }
        self.raises.extend(credit_for(decision, group, settings).map(|it| (decision.at, it)));
    }

    /// That of each of the raise's machines.
    pub fn filled(&mut self, raise: &Filled, has_failed_before: bool) -> Option<Credit> {
        let is_it =
            |(at, credit): &(_, Credit)| *at == raise.raised_at && credit.group == raise.group;
        let (_, mut credit) = self.raises.remove(self.raises.iter().position(is_it)?)?;
        if has_failed_before {
            credit.saved_by = Savings::only(Cause::Failovers, credit.saved_by.total());
        }
        Some(credit)
    }

    /// Returns the credits for the drains that this plan shows to have ended.
    pub fn planned(&mut self, plan: &PlanSummary, picker: Picker<'_>) -> Vec<(InstanceId, Credit)> {
        for (name, node) in plan.nodes.iter().filter(|_| !plan.dry_run) {
            let (cause, phase) = match (node.reason, &node.state) {
                (DrainReason::Return, DrainState::Draining(phase)) => (Cause::Returns, phase),
                (DrainReason::Consolidate, DrainState::Draining(phase)) => {
                    (Cause::Consolidation, phase)
                }
                _ => {
                    self.drains.remove(name);
                    continue;
                }
            };
            if let Some(hourly) = node.saving {
                let begun = Drained { cause, hourly, onto: BTreeSet::new(), is_emptied: false };
                self.drains.insert(name.clone(), begun);
            }
            if let Some(drain) = self.drains.get_mut(name) {
                drain.onto.extend(node.destinations.iter().cloned());
                drain.is_emptied = *phase == Phase::Emptied;
            }
        }
        let ended = self.drains.extract_if(.., |name, _| !plan.nodes.contains_key(name));
        let emptied = ended.map(|(_, drain)| drain).filter(|drain| drain.is_emptied);
        emptied.flat_map(|drain| drain.credits(picker)).collect()
    }
}

impl Drained {
    fn credits(self, picker: Picker<'_>) -> impl Iterator<Item = (InstanceId, Credit)> {
        let each = self.hourly / self.onto.len() as f64;
        self.onto.into_iter().filter_map(move |machine| {
            let mut groups = picker.state.groups().values().map(|tracked| &tracked.group);
            let group = groups.find(|group| group.lists(&machine))?;
            let usage = usage_of(picker.prices(), group);
            let share = Some(each * usage.node_hours / usage.cost).filter(|it| it.is_finite())?;
            let saved_by = Savings::only(self.cause, share);
            Some((machine, Credit { group: group.id.clone(), shadow: 0.0, saved_by }))
        })
    }
}

fn credit_for(decision: &Decision, group: &GroupId, settings: &Settings) -> Option<Credit> {
    let bought = decision.option(group).filter(|option| !option.price.is_guess())?;
    let list_price = bought.price.hourly * (f64::from(bought.nodes) + bought.leftover_nodes);
    let share = |saving: f64| Some(saving / list_price).filter(|it| it.is_normal());
    let mut credit = Credit { group: group.clone(), shadow: 0.0, saved_by: Savings::default() };
    if decision.observed {
        let (_, ours) = decision.rivals_of(bought).next().filter(|_| decision.hold.is_none())?;
        let counts = decision.is_overruled_by(group, settings) && !ours.price.is_guess();
        credit.shadow = share(bought.bill - ours.bill).filter(|_| counts)?;
    } else {
        let (cause, bill) = without_us(decision, bought)?;
        credit.saved_by = Savings::only(cause, share(bill - bought.bill)?);
    }
    Some(credit)
}

/// The mean bill of the options that the other expanders would have chosen among.
fn without_us(decision: &Decision, bought: &Ranked) -> Option<(Cause, f64)> {
    let rivals = decision.rivals_of(bought);
    let placed = rivals.filter_map(|(at, it)| Some((*decision.places_without_us.get(at)?, it)));
    let usable = placed.clone().filter(|(_, option)| option.is_usable());
    let [first, first_usable] =
        [placed.map(|(place, _)| place).min()?, usable.clone().map(|(place, _)| place).min()?];
    let theirs: Vec<_> = usable.filter(|(place, _)| *place == first_usable).collect();
    let bills = theirs.iter().map(|(_, it)| Some(it.bill).filter(|_| !it.price.is_guess()));
    let cause = if first < first_usable { Cause::Failovers } else { Cause::Picks };
    Some((cause, bills.sum::<Option<f64>>()? / theirs.len() as f64))
}
