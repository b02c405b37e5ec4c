//! What a group's running machines cost.

use std::collections::BTreeMap;

use super::Picker;
use super::prepaid::{node_in, pay};
use super::pricing::{NodePrice, Prices, as_candidate};
use crate::model::{CapacityType, GroupId, NodeGroup, Pool};
use crate::settings::CommitmentUnit;
use crate::state::Usage;

/// That of each group that has machines, for an hour as it now stands.
pub fn hourly_usage(picker: Picker<'_>) -> BTreeMap<GroupId, Usage> {
    let running = picker.state.groups.iter().filter(|(_, tracked)| tracked.group.size.live > 0);
    let hourly =
        running.map(|(id, tracked)| (id.clone(), usage_of(picker.prices(), &tracked.group)));
    let mut hourly = hourly.collect();
    add_idle_commitments(picker, &mut hourly);
    hourly
}

/// Spot saves nothing on a machine that an idle commitment would have paid for on demand.
fn add_idle_commitments(picker: Picker<'_>, hourly: &mut BTreeMap<GroupId, Usage>) {
    let (state, commitments) = (picker.state, &picker.settings.commitments);
    let prepaid = picker.prepaid(|size| size.live);
    for (commitment, used) in commitments.iter().zip(prepaid.usage().skip(state.reservations.len()))
    {
        let covered = || used.groups.iter().filter_map(|id| state.group(id));
        let mut idle = used.amount - used.used;
        for (id, usage) in hourly.iter_mut().filter(|(_, usage)| usage.on_demand_cost > 0.0) {
            let Some(group) = state.group(id).filter(|group| match commitment.unit {
                CommitmentUnit::Nodes => {
                    covered().any(|other| other.machines() == group.machines())
                }
                _ => covered().next().is_some() && commitment.covers_types_of(group),
            }) else {
                continue;
            };
            let price = usage.on_demand_cost / usage.node_hours;
            let before = usage.spot_node_hours - usage.idle_commitments / price;
            let (mut unpaid, each) = (before, node_in(commitment.unit, group, picker.prices()));
            if each > 0.0 {
                pay(&mut unpaid, each, &mut idle);
            }
            usage.idle_commitments += (before - unpaid) * price;
        }
    }
}

/// At list prices: a commitment is billed whatever runs.
pub(crate) fn usage_of(prices: Prices<'_>, group: &NodeGroup) -> Usage {
    use CapacityType::{OnDemand, Spot};
    let candidate = as_candidate(group);
    let size = group.machines().first().map_or(0.0, |machine| machine.capacity.cpus());
    let nodes = prices.of(Some(group), &candidate, size);
    let [spot, on_demand] = [Spot, OnDemand].map(|market| group.nodes_in(market, group.size.live));
    let spot_share = spot / (spot + on_demand).max(f64::MIN_POSITIVE);

    let each = |market| -> Option<Vec<(f64, NodePrice)>> {
        let parts = group.running.iter().map(|((instance_type, zone), count)| {
            let pool = Pool { market, instance_type: instance_type.clone(), zone: zone.clone() };
            Some((f64::from(*count), nodes.machine_price(&pool)?))
        });
        parts.collect::<Option<_>>().filter(|_| !group.running.is_empty())
    };
    // As if all were bought this way.
    let all_in = |market| {
        let (parts, is_guess) = match each(market) {
            Some(parts) => (parts, false),
            None => {
                (vec![(spot + on_demand, nodes.node_price_in(market))], group.machines().len() > 1)
            }
        };
        let cost: f64 = parts.iter().map(|(count, price)| count * price.hourly).sum();
        (cost, is_guess || parts.iter().any(|(_, price)| price.is_guess()))
    };
    let ((on_spot, spot_guessed), (on_demand_cost, guessed)) = (all_in(Spot), all_in(OnDemand));
    let machines = group.running.values().sum::<u32>();
    let node_hours = if machines > 0 { machines.into() } else { spot + on_demand };
    Usage {
        name: group.name().into(),
        node_hours,
        spot_node_hours: node_hours * spot_share,
        cost: on_spot * spot_share + on_demand_cost * (1.0 - spot_share),
        on_demand_cost,
        estimated: node_hours > 0.0 && (guessed || spot_guessed && spot > 0.0),
        ..Usage::default()
    }
}
